#include "cli/status_view.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/text.h"
#include "server/evaluation.h"

namespace tally {
namespace {

using Row = std::vector<std::string>;

std::string Clock(double seconds) {
  const int64_t whole = std::llround(seconds);
  if (whole < 3600) return absl::StrFormat("%d:%02d", whole / 60, whole % 60);
  return absl::StrFormat("%d:%02d:%02d", whole / 3600, whole / 60 % 60, whole % 60);
}

// Those that are known of: step, epoch, loss, rate and time left.
Row Figures(const proto::JobStatus& status) {
  Row figures = {absl::StrCat("step ", status.step(), "/", status.steps()),
                 absl::StrCat("epoch ", status.epoch(), "/", status.epochs())};
  if (status.has_train_loss()) figures.push_back(absl::StrFormat("loss %.4g", status.train_loss()));
  if (status.has_examples_per_second()) {
    figures.push_back(
        absl::StrCat(Grouped(std::llround(status.examples_per_second())), " examples/s"));
  }
  if (status.has_seconds_left() && status.state() == proto::JobStatus::TRAINING) {
    figures.push_back(absl::StrCat(Clock(status.seconds_left()), " left"));
  }
  return figures;
}

std::string Waiting(const proto::JobStatus& status) {
  return absl::StrCat("waiting for ", Printable(status.waiting_for()));
}

std::string Table(const std::vector<Row>& rows) {
  std::vector<size_t> widths(rows[0].size());
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text = "\n";
  for (const Row& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      absl::StrAppendFormat(&line, "%-*s  ", widths[i], Printable(row[i]));
    }
    absl::StrAppend(&text, absl::StripTrailingAsciiWhitespace(line), "\n");
  }
  return text;
}

}  // namespace

std::string ProgressLine(const proto::JobStatus& status) {
  if (status.state() == proto::JobStatus::WAITING) return Waiting(status);
  return absl::StrJoin(Figures(status), ", ");
}

std::string ProgressBar(const proto::JobStatus& status, int columns) {
  static constexpr int kNarrowest = 10;
  static constexpr int kWidest = 30;
  if (status.state() == proto::JobStatus::WAITING) return Waiting(status).substr(0, columns);

  const double done = status.steps() == 0 ? 1
                                          : static_cast<double>(status.step()) /
                                                static_cast<double>(status.steps());
  Row figures = Figures(status);
  const auto text = [&] {
    return absl::StrFormat("] %3d%%  %s", static_cast<int>(100 * done),
                           absl::StrJoin(figures, "  "));
  };
  const auto room = [&] { return columns - 1 - static_cast<int>(text().size()); };
  while (room() < kNarrowest && !figures.empty()) figures.erase(figures.begin());
  const int width = std::clamp(room(), 0, kWidest);
  std::string bar(static_cast<size_t>(done * width), '#');
  bar.resize(width, '-');
  return absl::StrCat("[", bar, text()).substr(0, columns);
}

std::string StatusReport(const proto::JobStatus& status) {
  std::string text =
      absl::StrCat(status.state() == proto::JobStatus::WAITING
                       ? Waiting(status)
                       : absl::AsciiStrToLower(proto::JobStatus::State_Name(status.state())),
                   ": ", absl::StrJoin(Figures(status), ", "), "\n");
  if (!status.error().empty()) absl::StrAppend(&text, Printable(status.error()), "\n");
  if (status.has_eval()) {
    absl::StrAppend(&text, "at step ", status.eval().step(), ": ",
                    DescribeEvaluation(status.eval()), "\n");
  }
  absl::StrAppend(&text, Printable(status.parallelism()), "\n");
  if (!status.reproducible()) {
    absl::StrAppend(&text, "not reproducible: the workers round differently\n");
  }
  if (!status.digest().empty()) absl::StrAppend(&text, "sha256 ", Printable(status.digest()), "\n");

  const auto yes_no = [](bool value) { return value ? "yes" : "no"; };
  std::vector<Row> servers = {{"server", "address", "connected", "chunks", "weights", "version"}};
  for (const proto::ServerStatus& server : status.servers()) {
    servers.push_back({absl::StrCat(server.shard()), server.address(), yes_no(server.connected()),
                       Grouped(server.chunks()), Bytes(server.bytes()),
                       absl::StrCat(server.version())});
  }
  std::vector<Row> workers = {
      {"worker", "name", "connected", "lanes", "slices/step", "slices used"}};
  for (const proto::WorkerStatus& worker : status.workers()) {
    workers.push_back({absl::StrCat(worker.id()), worker.name(), yes_no(worker.connected()),
                       absl::StrCat(worker.lanes()), Grouped(worker.share()),
                       Grouped(worker.slices())});
  }
  return absl::StrCat(text, Table(servers), workers.size() > 1 ? Table(workers) : "");
}

}  // namespace tally
