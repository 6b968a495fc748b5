#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <iostream>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_join.h"
#include "absl/types/span.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "cli/prediction.h"
#include "cli/trained_model.h"
#include "common/base/errors.h"
#include "data/queries.h"
#include "data/table/csv.h"
#include "job/embedding_rules.h"
#include "model/passes/truncation.h"
#include "server/store/run_store.h"

namespace tally {
namespace {

using Cells = std::vector<std::string>;

// Runs examples through a model, a slice at a time, and writes a line of CSV for each.
class Predictor final : public QuerySink {
 public:
  using Write = std::function<absl::Status(std::string_view)>;

  // Keeps a reference to `loaded`.
  Predictor(const TrainedModel& model, const TrainedModel::Loaded& loaded, Prediction prediction,
            Write write)
      : loaded_(loaded),
        prediction_(prediction),
        write_(std::move(write)),
        slice_(model.job.batch().slice()),
        width_(model.graph.outputs()),
        empty_ids_(EmptyIdLists(model.job)),
        unknown_ids_(empty_ids_.size()),
        // The engine scores what it runs, so it needs targets, though nobody reads the loss.
        batch_{.size = slice_,
               .inputs = std::vector<float>(slice_ * model.graph.input_floats()),
               .labels = std::vector<int32_t>(slice_),
               .tokens = std::vector<int64_t>(slice_ * model.graph.input_tokens()),
               .ids = empty_ids_},
        outputs_(slice_ * width_) {}

  absl::Status Begin(const Cells& key_names) override {
    return write_(Line(key_names, prediction_.Names()));
  }

  void AddIds(const ExampleIds& ids) override {
    for (size_t column = 0; column < ids.size(); ++column) {
      IdLists& lists = batch_.ids[column];
      lists.keys.insert(lists.keys.end(), ids[column].begin(), ids[column].end());
      lists.ends.push_back(lists.keys.size());
      unknown_ids_[column] += std::ranges::count_if(
          ids[column], [&](Key key) { return !loaded_.embeddings.Has(column, key); });
    }
  }

  absl::Status Add(Cells keys, absl::Span<const float> inputs) override {
    const size_t at = keys_.size() * inputs.size();
    if (batch_.tokens.empty()) {
      std::ranges::copy(inputs, batch_.inputs.data() + at);
    } else {
      std::ranges::transform(inputs, &batch_.tokens[at],
                             [](float token) { return static_cast<int64_t>(token); });
    }
    keys_.push_back(std::move(keys));
    return std::ssize(keys_) == batch_.size ? Flush() : absl::OkStatus();
  }

  // Examples do not affect one another, so a slice that is not full runs all the same.
  absl::Status Flush() {
    if (keys_.empty()) return absl::OkStatus();
    for (IdLists& lists : batch_.ids) lists.index.Assign(lists.keys);
    RETURN_IF_ERROR(loaded_.Evaluate(0, batch_, absl::MakeSpan(outputs_)).status());
    batch_.ids = empty_ids_;
    std::string lines;
    for (size_t i = 0; i < keys_.size(); ++i) {
      lines +=
          Line(keys_[i], prediction_.Cells(absl::MakeSpan(outputs_).subspan(i * width_, width_)));
    }
    count_ += std::ssize(std::exchange(keys_, {}));
    return write_(lines);
  }

  int64_t count() const { return count_; }
  // How many of a column's ids have had no row.
  int64_t unknown_ids(int column) const { return unknown_ids_[column]; }

 private:
  static std::string Line(Cells cells, const Cells& more) {
    cells.insert(cells.end(), more.begin(), more.end());
    for (std::string& cell : cells) cell = CsvCell(cell);
    return absl::StrJoin(cells, ",") + "\n";
  }

  const TrainedModel::Loaded& loaded_;
  Prediction prediction_;
  Write write_;
  int64_t slice_;
  int64_t width_;
  std::vector<IdLists> empty_ids_;
  std::vector<int64_t> unknown_ids_;
  Batch batch_;
  std::vector<float> outputs_;
  std::vector<Cells> keys_;
  int64_t count_ = 0;
};

absl::StatusOr<PendingFile> CreateTable(const Flags& flags, const Path& folder) {
  for (const Path& used :
       {Path(flags.file), folder / RunStore::kModel, folder / RunStore::kEmaModel,
        folder / RunStore::kJob, folder / RunStore::kPreprocessing}) {
    std::error_code ignored;
    if (std::filesystem::equivalent(used, flags.out, ignored)) {
      return InputError("--out would write over ", used.string(), "; choose another name");
    }
  }
  RETURN_IF_ERROR(CheckOutputName(
      flags.out, "csv", {".gz", ".json", ".jsonl", ".npy", ".npz", ".parquet", ".xlsx", ".zip"}));
  return CreateOutput(flags.out);
}

absl::Status Print(std::string_view text) {
  std::cout << text;
  return FlushOutput();
}

}  // namespace

Outcome Predict(const Flags& flags) {
  ASSIGN_OR_RETURN(TrainedModel model, TrainedModel::Open(flags));
  if (model.graph.scores_positions()) model.graph = PredictNextToken(model.graph);
  ASSIGN_OR_RETURN(const QueryFile input, QueryFileOf(flags));
  std::optional<PendingFile> file;
  if (!flags.out.empty()) {
    ASSIGN_OR_RETURN(PendingFile created, CreateTable(flags, model.weights.folder));
    file.emplace(std::move(created));
  }

  ASSIGN_OR_RETURN(const Device device, ChooseDevice(flags.device));
  const int64_t slice = model.job.batch().slice();
  ASSIGN_OR_RETURN(const TrainedModel::Loaded loaded,
                   model.Load(*device.backend, {.evaluation_sizes = {slice}}));
  Predictor predictor(
      model, loaded, {model.job.loss(), model.preprocessing, model.graph.outputs(), flags.logits},
      [&](std::string_view text) { return file ? file->Write(text) : Print(text); });

  ASSIGN_OR_RETURN(const std::vector<std::string> notes,
                   ReadQueries(input, model.job, model.preprocessing, predictor));
  RETURN_IF_ERROR(predictor.Flush());
  for (const std::string& note : notes) std::cerr << Printable(note) + "\n";
  for (int column = 0; column < model.preprocessing.ids_size(); ++column) {
    if (predictor.unknown_ids(column) == 0) continue;
    std::cerr << "note: column " << Quoted(model.preprocessing.ids(column).name()) << " has "
              << Count(predictor.unknown_ids(column), "id") << " without a row, taken as zeros\n";
  }
  std::cerr << "predicted with " + Printable(model.Describe()) + "\n";
  if (!file) return 0;
  RETURN_IF_ERROR(file->Commit());
  std::cout << "wrote " << Count(predictor.count(), "prediction") << " to " << flags.out << "\n";
  return 0;
}

}  // namespace tally
