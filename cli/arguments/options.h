#pragma once

#include <string>
#include <vector>

#include "CLI/CLI.hpp"
#include "absl/time/time.h"
#include "cli/flags.h"

// The kinds of option, and the groups of them that several commands have.
namespace tally {

// One that is given by its position, and must be.
void AddArgument(CLI::App& command, const std::string& name, std::string& value,
                 const std::string& help);
void AddCount(CLI::App& command, const std::string& name, int& count, int least,
              const std::string& help);
void AddDuration(CLI::App& command, const std::string& name, absl::Duration& duration,
                 const std::string& help);
// An empty name, as from a variable that is not set, must not pass for no flag at all.
CLI::Option* AddName(CLI::App& command, const std::string& name, std::string& path,
                     const std::string& kind, const std::string& help);
// For two file descriptors that tally's own code passes on.
void AddHiddenPair(CLI::App& command, const std::string& name, std::vector<int>& pair);

void AddAssignments(CLI::App& command, Flags& flags, const std::string& help);
CLI::Option* AddJobFile(CLI::App& command, Flags& flags);
void AddTarget(CLI::App& command, Flags& flags, const std::string& name);
void AddJobFlags(CLI::App& command, Flags& flags);
void AddServerFlags(CLI::App& command, Flags& flags);
void AddDeviceFlags(CLI::App& command, Flags& flags);
void AddLaneFlags(CLI::App& command, Flags& flags);
void AddSecurityFlags(CLI::App& command, Flags& flags);
void AddOutputFlags(CLI::App& command, Flags& flags);
void AddPage(CLI::App& command, Flags& flags);
void AddDaemonFlags(CLI::App& command, Flags& flags);
void AddProgramFlags(CLI::App& command, Flags& flags);
void AddChoiceOfWeights(CLI::App& command, Flags& flags);

}  // namespace tally
