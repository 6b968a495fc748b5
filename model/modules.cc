#include "model/modules.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "model/presets.h"

namespace tally {
namespace {

std::vector<Module> Number(const google::protobuf::RepeatedPtrField<proto::Layer>& layers,
                           const std::string& prefix, const std::string& field) {
  std::vector<Module> modules;
  for (int i = 0; i < layers.size(); ++i) {
    Module module{absl::StrCat(prefix, i), absl::StrCat(field, "[", i, "]"), layers[i]};
    const proto::Layer::Residual& block = layers[i].residual();
    module.layers =
        Number(block.layers(), module.name + ".layers.", module.field + ".residual.layers");
    module.shortcut =
        Number(block.shortcut(), module.name + ".shortcut.", module.field + ".residual.shortcut");
    modules.push_back(std::move(module));
  }
  return modules;
}

}  // namespace

std::string_view Module::kind() const {
  return proto::Layer::descriptor()->FindFieldByNumber(layer.kind_case())->name();
}

std::vector<Module> ModulesOf(const proto::Model& model) {
  if (model.has_preset()) return PresetModules(model.preset());
  return Number(model.layers(), "", "model.layers");
}

}  // namespace tally
