#pragma once

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/numbers/batch.h"
#include "common/numbers/layout.h"

namespace tally {

// A job file's embedding tables, where they lie in its model's file. A lookup reads only the keys
// that it passes and the rows that it finds. Thread-safe.
class StoredEmbeddings {
 public:
  // Keeps a view of the safetensors file.
  static absl::StatusOr<StoredEmbeddings> Open(const Layout& layout, std::string_view file);

  bool Has(size_t table, Key key) const { return RowOf(table, key) != nullptr; }
  // As PoolRows does. An id without a row gives zeros.
  void Pool(const Batch& batch, Batch& pooled) const;

 private:
  struct Tensors {
    std::string_view keys;  // They need not be aligned.
    std::string_view rows;
  };

  // Null if there is none.
  const char* RowOf(size_t table, Key key) const;

  std::vector<EmbeddingTable> tables_;
  std::vector<Tensors> tensors_;
};

}  // namespace tally
