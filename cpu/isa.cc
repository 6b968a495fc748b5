#include "cpu/isa.h"

#include <string_view>

#include "common/base/errors.h"
#include "dnnl.hpp"

namespace tally::cpu {
namespace {

using dnnl::cpu_isa;

// The extensions of each family add nothing that works on floats.
std::string_view FamilyOf(cpu_isa isa) {
  const auto includes = [&](cpu_isa base) {
    return (static_cast<int>(isa) & static_cast<int>(base)) == static_cast<int>(base);
  };
  if (includes(cpu_isa::avx512_core)) return "avx512";
  if (includes(cpu_isa::avx2)) return "avx2";
  return includes(cpu_isa::avx) ? "avx" : "sse4.1";
}

}  // namespace

absl::Status HoldToIsa(proto::Job::CpuIsa isa) {
  if (isa == proto::Job::NATIVE) return absl::OkStatus();
  const cpu_isa wanted = isa == proto::Job::AVX2 ? cpu_isa::avx2 : cpu_isa::avx512_core;
  dnnl::set_max_cpu_isa(wanted);  // A second call fails, harmlessly if it asks for the same.
  const cpu_isa effective = dnnl::get_effective_cpu_isa();
  if (effective == wanted) return absl::OkStatus();
  return InputError("this processor lacks ", FamilyOf(wanted), " (it runs ", FamilyOf(effective),
                    "); lower the job's 'cpu_isa', or use another host");
}

std::string DescribeArithmetic() {
  const dnnl::version_t& version = *dnnl::version();
  return absl::StrCat("cpu, oneDNN ", version.major, ".", version.minor, ".", version.patch, ", ",
                      FamilyOf(dnnl::get_effective_cpu_isa()));
}

}  // namespace tally::cpu
