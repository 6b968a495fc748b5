// The entry points of libFuzzer, for `./dev fuzz`. TALLY_PARSER names the parser, whose samples are
// written into the folder that is the first argument.

#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <string>

#include "tests/fuzz/parsers.h"

namespace {

bool (*run)(std::string_view);

}  // namespace

extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** argv) {
  const char* name = std::getenv("TALLY_PARSER");
  std::string names;
  for (const tally::fuzz::Parser& parser : tally::fuzz::Parsers()) {
    names += " " + parser.name;
    if (name == nullptr || parser.name != name) continue;
    for (int i = 0; const std::string& sample : parser.samples) {
      std::ofstream(std::string((*argv)[1]) + "/sample" + std::to_string(i++)) << sample;
    }
    run = parser.run;
    return 0;
  }
  std::cerr << "choose one of these parsers:" << names << "\n";
  std::exit(2);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  run({reinterpret_cast<const char*>(bytes), size});
  return 0;
}
