#pragma once

#include "CLI/CLI.hpp"
#include "cli/commands.h"

namespace tally {

// Gives `app` every command, with its flags and its help. Parsing fills in `flags`.
void DescribeCommands(CLI::App& app, Flags& flags);

// Runs the command that `app` has parsed.
Outcome RunCommand(const CLI::App& app, const Flags& flags);

}  // namespace tally
