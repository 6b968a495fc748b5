#include "tests/support/script.h"

#include "absl/log/check.h"
#include "absl/strings/ascii.h"
#include "google/protobuf/text_format.h"

namespace tally {
namespace {

using ::google::protobuf::TextFormat;

Script::Sent Describe(const Message& message) {
  TextFormat::Printer printer;
  printer.SetSingleLineMode(true);
  Script::Sent sent{.data = std::vector<float>(message.data.size() / sizeof(float))};
  CHECK(printer.PrintToString(message.header, &sent.header));
  absl::StripTrailingAsciiWhitespace(&sent.header);
  CopyFloats(message.data, sent.data.data());
  return sent;
}

}  // namespace

void Script::Handle(Event event) {
  std::vector<Task> tasks;
  for (Action& action : machine_.Handle(std::move(event), absl::UnixEpoch())) {
    if (const auto* send = std::get_if<Send>(&action)) {
      sent_[send->link].push_back(Describe(send->message));
    }
    if (const auto* when = std::get_if<WhenSent>(&action))
      tasks.emplace_back([then = when->continuation]() -> Continuation { return then; });
    if (const auto* close = std::get_if<Close>(&action)) sent_[close->link].push_back({"closed"});
    if (const auto* finish = std::get_if<Finish>(&action)) error_.Update(finish->status);
    if (auto* start = std::get_if<StartTask>(&action)) tasks.push_back(std::move(start->task));
  }
  for (Task& task : tasks) Handle(TaskDone{std::move(task)()});
}

void Script::Receive(int64_t link, const std::string& header, const std::vector<float>& data) {
  Message message;
  CHECK(TextFormat::ParseFromString(header, &message.header)) << header;
  message.data =
      std::string_view(reinterpret_cast<const char*>(data.data()), data.size() * sizeof(float));
  Handle(Received{LinkId(link), std::move(message)});
}

std::vector<std::string> Script::TakeHeaders(int64_t link) {
  std::vector<std::string> headers;
  for (Sent& sent : Take(link)) headers.push_back(std::move(sent.header));
  return headers;
}

}  // namespace tally
