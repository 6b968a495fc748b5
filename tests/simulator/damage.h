#pragma once

#include "common/protocol/machine.h"
#include "tests/simulator/dice.h"

namespace tally::simulator {

// Changes one thing about a message, at any depth: a number, a list's length, a text, the size of
// its data, or its whole kind. Numbers go to their neighbours, and to the ends of their types.
void Damage(Message& message, Dice& dice);

}  // namespace tally::simulator
