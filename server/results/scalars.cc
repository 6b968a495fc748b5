#include "server/results/scalars.h"

#include "nlohmann/json.hpp"

namespace tally {

std::vector<std::pair<std::string, double>> ScalarsOf(const Json& line) {
  std::vector<std::pair<std::string, double>> scalars;
  if (!line.is_object()) return scalars;
  const auto add = [&](const std::string& name, const Json& value) {
    if (value.is_number()) scalars.emplace_back(name, value);  // A NaN has become null.
  };
  const auto add_all = [&](const std::string& prefix, const Json& figures) {
    const Json own = figures.value("metrics", Json::object());
    for (const char* name : {"loss", "accuracy", "lr", "gradient_norm"}) {
      // A program may have logged a figure under the same name.
      if (!own.contains(name)) add(prefix + name, figures.value(name, Json()));
    }
    for (const auto& [name, value] : own.items()) add(prefix + name, value);
  };
  add_all("train/", line);
  add("train/epoch_loss", line.value("train_loss", Json()));
  const Json eval = line.value("eval", Json::object());
  add_all("eval/", eval);
  add_all("eval/ema/", eval.value("ema", Json::object()));
  return scalars;
}

}  // namespace tally
