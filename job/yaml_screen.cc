#include "job/yaml_screen.h"

#include <algorithm>
#include <map>
#include <sstream>
#include <utility>
#include <vector>

#include "yaml-cpp/eventhandler.h"
#include "yaml-cpp/exceptions.h"
#include "yaml-cpp/parser.h"

namespace tally {
namespace {

using YAML::anchor_t;
using YAML::Mark;

constexpr int64_t kBytesPerValue = 8;

class Screen final : public YAML::EventHandler {
 public:
  const std::optional<Mark>& excess() const { return excess_; }

 private:
  // At a comma that is in no list, yaml-cpp finds one empty document after another.
  void OnDocumentStart(const Mark& mark) override {
    if (std::exchange(last_document_, mark.pos) == mark.pos)
      throw YAML::ParserException(mark, "a stray mark, such as a comma");
    sizes_.clear();
  }
  void OnDocumentEnd() override {}

  void OnNull(const Mark& mark, anchor_t anchor) override { OnScalar(mark, "", anchor, ""); }
  void OnScalar(const Mark& /*mark*/, const std::string& /*tag*/, anchor_t anchor,
                const std::string& value) override {
    Open(anchor);
    bytes_ += std::ssize(value);
    Close();
  }
  void OnSequenceStart(const Mark& /*mark*/, const std::string& /*tag*/, anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    Open(anchor);
  }
  void OnMapStart(const Mark& /*mark*/, const std::string& /*tag*/, anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    Open(anchor);
  }
  void OnSequenceEnd() override { Close(); }
  void OnMapEnd() override { Close(); }

  void OnAlias(const Mark& mark, anchor_t anchor) override {
    if (excess_) return;
    const int64_t size = SizeOf(anchor);
    bytes_ += size;
    repeated_ += size;
    if (repeated_ > kMaxAliasBytes) excess_ = mark;
  }

  int64_t SizeOf(anchor_t anchor) const {
    if (const auto named = sizes_.find(anchor); named != sizes_.end()) return named->second;
    const auto around = std::ranges::find(open_, anchor, &std::pair<anchor_t, int64_t>::first);
    return kMaxYamlDepth * (bytes_ - around->second);
  }

  void Open(anchor_t anchor) {
    open_.emplace_back(anchor, bytes_);
    bytes_ += kBytesPerValue;
  }
  void Close() {
    const auto [anchor, start] = open_.back();
    open_.pop_back();
    if (anchor != YAML::NullAnchor) sizes_[anchor] = bytes_ - start;
  }

  int last_document_ = -1;
  int64_t bytes_ = 0;                               // So far, with aliases written out.
  int64_t repeated_ = 0;                            // The aliases' share of that.
  std::vector<std::pair<anchor_t, int64_t>> open_;  // With `bytes_` at their starts.
  std::map<anchor_t, int64_t> sizes_;
  std::optional<Mark> excess_;
};

}  // namespace

std::optional<Mark> ScreenYaml(const std::string& text) {
  std::istringstream stream(text);
  YAML::Parser parser(stream);
  Screen screen;
  while (parser.HandleNextDocument(screen)) {
  }
  return screen.excess();
}

}  // namespace tally
