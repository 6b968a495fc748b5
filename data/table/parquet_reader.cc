// libtally_parquet.so: Parquet, through Apache Arrow.

#include "data/table/parquet_reader.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <type_traits>

#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "arrow/array.h"
#include "arrow/buffer.h"
#include "arrow/io/memory.h"
#include "arrow/memory_pool.h"
#include "arrow/record_batch.h"
#include "arrow/scalar.h"
#include "arrow/util/float16.h"
#include "arrow/util/key_value_metadata.h"
#include "arrow/visit_array_inline.h"
#include "common/base/errors.h"
#include "nlohmann/json.hpp"
#include "parquet/arrow/reader.h"
#include "parquet/exception.h"
#include "parquet/properties.h"

namespace tally {
namespace {

constexpr int64_t kCellsPerBatch = 1 << 18;
constexpr size_t kBytesPerWrite = 1 << 20;

using Write = absl::FunctionRef<absl::Status(std::string_view)>;

absl::Status Check(const arrow::Status& status) {
  if (status.ok()) return absl::OkStatus();
  return InputError("it cannot be read as Parquet (", Printable(status.message()),
                    "); copy or write it again");
}

template <typename Value>
absl::StatusOr<Value> Check(arrow::Result<Value> result) {
  RETURN_IF_ERROR(Check(result.status()));
  return std::move(result).ValueUnsafe();
}

void AppendEscaped(std::string_view text, std::string& out) {
  out += text.find('"') == std::string_view::npos ? std::string(text)
                                                  : absl::StrReplaceAll(text, {{"\"", "\"\""}});
}

void AppendQuoted(std::string_view text, std::string& out) {
  out += '"';
  AppendEscaped(text, out);
  out += '"';
}

// The shortest text that gives it back in its own type, as in a CSV file of the same table.
template <typename Number>
void AppendNumber(Number number, std::string& out) {
  if constexpr (std::is_floating_point_v<Number>) {
    if (std::isnan(number)) return;
    // It may be an id, which must not get an exponent.
    if (constexpr Number kExact = int64_t{1} << std::numeric_limits<Number>::digits;
        std::abs(number) <= kExact && number == std::trunc(number)) {
      return AppendNumber(static_cast<int64_t>(number), out);
    }
  }
  std::array<char, 32> text{};
  out.append(text.data(), std::to_chars(text.begin(), text.end(), number).ptr);
}

// How an array's values are written. A type without a text leaves `append` empty.
struct Cells {
  explicit Cells(const arrow::Array& array) {
    if (!arrow::VisitArrayInline(array, this).ok() || !append) return;
    if (array.null_count() == 0) return;
    append = [&array, value = std::move(append)](int64_t row, std::string& out) {
      if (array.IsValid(row)) value(row, out);
    };
  }

  template <typename Array>
  arrow::Status Visit(const Array& array) {
    using Type = Array::TypeClass;
    if constexpr (std::is_same_v<Type, arrow::BooleanType>) {
      append = [&](int64_t row, std::string& out) { out += array.Value(row) ? "True" : "False"; };
    } else if constexpr (std::is_same_v<Type, arrow::HalfFloatType>) {
      append = [&](int64_t row, std::string& out) {
        AppendNumber(arrow::util::Float16::FromBits(array.Value(row)).ToFloat(), out);
      };
    } else if constexpr (arrow::is_number_type<Type>::value) {
      is_id = arrow::is_integer_type<Type>::value;
      append = [&](int64_t row, std::string& out) { AppendNumber(array.Value(row), out); };
    } else if constexpr (arrow::is_string_type<Type>::value ||
                         std::is_same_v<Type, arrow::StringViewType>) {
      is_id = is_text = true;
      append = [&](int64_t row, std::string& out) { AppendEscaped(array.GetView(row), out); };
    } else if constexpr (arrow::is_temporal_type<Type>::value ||
                         arrow::is_decimal_type<Type>::value) {
      append = [&](int64_t row, std::string& out) { out += Shortened(array, row); };
    } else if constexpr (std::is_same_v<Type, arrow::NullType>) {
      is_id = true;
      append = [](int64_t /*row*/, std::string& /*out*/) {};
    } else if constexpr (std::is_same_v<Type, arrow::DictionaryType>) {
      *this = Cells(*array.dictionary());
      if (!append) return arrow::Status::OK();
      append = [&array, entry = std::move(append)](int64_t row, std::string& out) {
        entry(array.GetValueIndex(row), out);
      };
    } else if constexpr (std::is_same_v<Type, arrow::ListType> ||
                         std::is_same_v<Type, arrow::LargeListType>) {
      VisitList(array);
    }
    return arrow::Status::OK();
  }

  // A list of ids becomes 3|14|15.
  template <typename Array>
  void VisitList(const Array& array) {
    Cells items(*array.values());
    if (!items.is_id) return;
    is_text = true;
    append = [&array, item = std::move(items.append)](int64_t row, std::string& out) {
      for (int64_t i = 0; i < array.value_length(row); ++i) {
        if (i > 0) out += '|';
        item(array.value_offset(row) + i, out);
      }
    };
  }

  // Without the zeros that a time's unit adds.
  static std::string Shortened(const arrow::Array& array, int64_t row) {
    std::string text = array.GetScalar(row).ValueOrDie()->ToString();
    const size_t point = text.find('.');
    if (point != std::string::npos && text.find_first_not_of('0', point + 1) == std::string::npos)
      text.resize(point);
    return std::string(absl::StripSuffix(text, " 00:00:00"));
  }

  std::function<void(int64_t row, std::string& out)> append;
  bool is_text = false;
  bool is_id = false;  // It may be an item of a list.
};

// The columns, as a CSV file from the same data frame has them. pandas stores an index last. One
// with a name goes first, and one without holds only the rows' earlier places.
std::vector<std::string> ColumnsOf(const arrow::Schema& schema) {
  std::vector<std::string> names = schema.field_names();
  std::erase_if(names, [](const std::string& name) {
    return name.starts_with("__index_level_") || name == "__null_dask_index__";
  });
  const auto pandas = nlohmann::json::parse(
      schema.HasMetadata() ? schema.metadata()->Get("pandas").ValueOr("") : "", nullptr,
      /*allow_exceptions=*/false);
  if (!pandas.contains("index_columns")) return names;
  const nlohmann::json& index = pandas["index_columns"];
  std::ranges::stable_partition(names, [&](const std::string& name) {
    return std::ranges::any_of(index, [&](const nlohmann::json& each) { return each == name; });
  });
  return names;
}

absl::StatusOr<std::unique_ptr<parquet::arrow::FileReader>> Open(const ParquetTable::Part& part) {
  // Otherwise a whole row group is read at once, and that may be the whole file.
  parquet::ReaderProperties properties(arrow::system_memory_pool());
  properties.enable_buffered_stream();
  properties.set_page_checksum_verification(true);
  parquet::ArrowReaderProperties arrow_properties;
  arrow_properties.set_pre_buffer(false);
  parquet::arrow::FileReaderBuilder builder;
  const auto mapped =
      std::make_shared<arrow::io::BufferReader>(std::make_shared<arrow::Buffer>(part.bytes));
  RETURN_IF_ERROR(Check(part.bytes.empty()
                            ? builder.OpenFile(part.file, /*memory_map=*/false, properties)
                            : builder.Open(mapped, properties)));
  return Check(
      builder.memory_pool(arrow::system_memory_pool())->properties(arrow_properties)->Build());
}

class CsvWriter {
 public:
  CsvWriter(const ParquetTable& table, Write write) : table_(table), write_(write) {}

  absl::Status Add(const ParquetTable::Part& part) {
    ASSIGN_OR_RETURN(const auto reader, Open(part));
    std::shared_ptr<arrow::Schema> schema;
    RETURN_IF_ERROR(Check(reader->GetSchema(&schema)));
    RETURN_IF_ERROR(TakeColumns(*schema, part));
    reader->set_batch_size(
        std::max<int64_t>(kCellsPerBatch / std::max(schema->num_fields(), 1), 1));
    for (int group = 0; group < reader->num_row_groups(); ++group) {
      ASSIGN_OR_RETURN(const auto batches, Check(reader->GetRecordBatchReader({group})));
      for (const auto& next : *batches) {
        ASSIGN_OR_RETURN(const std::shared_ptr<arrow::RecordBatch> batch, Check(next));
        RETURN_IF_ERROR(Check(batch->ValidateFull()));
        RETURN_IF_ERROR(AddRows(*batch));
      }
    }
    return write_(std::exchange(text_, {}));
  }

 private:
  // Writes the header, or checks that a later file has the same columns, in any order.
  absl::Status TakeColumns(const arrow::Schema& schema, const ParquetTable::Part& part) {
    std::vector<std::string> names = ColumnsOf(schema);
    partition_.clear();
    for (const auto& [name, value] : part.partition) {
      if (std::ranges::count(names, name) > 0) continue;
      names.push_back(name);
      partition_[name] = value;
    }
    if (names.empty()) return InputError("it has no columns");
    for (const std::string& name : names) {
      if (schema.GetAllFieldIndices(name).size() > 1)
        return InputError("it has two columns named ", Quoted(name), "; rename one");
    }
    if (!names_.empty()) {
      if (std::ranges::is_permutation(names, names_)) return absl::OkStatus();
      return InputError("it has the columns ", Some(names), ", but ",
                        table_.parts[0].file.filename().string(), " has ", Some(names_),
                        "; keep one table in a folder");
    }
    names_ = std::move(names);
    for (const std::string& name : names_) {
      AppendQuoted(name, text_);
      text_ += ',';
    }
    text_.back() = '\n';
    return absl::OkStatus();
  }

  absl::StatusOr<Cells> CellsOf(const std::string& name, const arrow::Array* array) const {
    static const arrow::NullArray blank(0);
    Cells cells(array != nullptr ? *array : blank);
    if (array == nullptr) {
      cells.is_text = true;
      cells.append = [&value = partition_.at(name)](int64_t /*row*/, std::string& out) {
        AppendEscaped(value, out);
      };
    }
    if (cells.append) return cells;
    if (table_.is_ignored(name)) return Cells(blank);
    return InputError("its column ", Quoted(name), " has the type ",
                      Printable(array->type()->ToString()),
                      ", which is no number, text, time or list of ids; give each of its numbers a "
                      "column, or train with it under 'ignore'");
  }

  absl::Status AddRows(const arrow::RecordBatch& batch) {
    std::vector<Cells> columns;
    for (const std::string& name : names_) {
      // The batch keeps the array.
      ASSIGN_OR_RETURN(Cells cells, CellsOf(name, batch.GetColumnByName(name).get()));
      columns.push_back(std::move(cells));
    }
    for (int64_t row = 0; row < batch.num_rows(); ++row) {
      for (const Cells& cells : columns) {
        if (cells.is_text) text_ += '"';
        cells.append(row, text_);
        if (cells.is_text) text_ += '"';
        text_ += ',';
      }
      text_.back() = '\n';
      if (text_.size() < kBytesPerWrite) continue;
      RETURN_IF_ERROR(write_(text_));
      text_.clear();
    }
    return absl::OkStatus();
  }

  const ParquetTable& table_;
  const Write write_;
  std::vector<std::string> names_;
  std::map<std::string, std::string> partition_;  // Of the file that is being read.
  std::string text_;
};

}  // namespace
}  // namespace tally

void TallyReadParquet(const tally::ParquetTable& table, tally::Write write, absl::Status& status) {
  tally::CsvWriter writer(table, write);
  for (const tally::ParquetTable::Part& part : table.parts) {
    try {
      status = writer.Add(part);
    } catch (const parquet::ParquetException& error) {
      status = tally::Check(arrow::Status::Invalid(error.what()));
    }
    if (status.ok()) continue;
    if (table.parts.size() > 1) status = tally::Prefixed(part.file.filename().string(), status);
    return;
  }
}
