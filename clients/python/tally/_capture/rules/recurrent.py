"""nn.LSTM, nn.GRU and nn.RNN, with a few nodes for each position."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tally._capture.errors import Unsupported
from tally._capture.rules.products import linear
from tally._capture.rules.random import dropout
from tally._capture.rules.table import lowers
from tally._capture.values import Value, activate, concat

State = Sequence[Value]  # The first is the output.
# It gets the products of the input and of the state.
Cell = Callable[[Value, Value, State], State]


def gates(x: Value, count: int) -> list[Value]:
    width = x.shape[-1] // count
    return [x.narrow(-1, place * width, width) for place in range(count)]


def lstm_cell(of_input: Value, of_state: Value, state: State) -> State:
    entry, forget, new, output = gates(of_state + of_input, 4)
    cell = activate("sigmoid", forget) * state[1] + activate("sigmoid", entry) * activate(
        "tanh", new
    )
    return activate("sigmoid", output) * activate("tanh", cell), cell


def gru_cell(of_input: Value, of_state: Value, state: State) -> State:
    given, own = gates(of_input, 3), gates(of_state, 3)
    reset, update = (activate("sigmoid", given[i] + own[i]) for i in range(2))
    new = activate("tanh", given[2] + reset * own[2])
    return [(state[0] - new) * update + new]


def plain_cell(function: str, of_input: Value, of_state: Value, _: State) -> State:
    return [activate(function, of_state + of_input)]


def run_direction(
    cell: Cell, x: Value, state: State, weights: Sequence[Value], *, has_bias: bool, backwards: bool
) -> tuple[Value, State]:
    biases: Sequence[Value | None] = weights[2:4] if has_bias else [None, None]
    projections = weights[4 if has_bias else 2 :]
    of_inputs = linear(x, weights[0], biases[0])
    outputs = {}
    for place in range(x.shape[0])[:: -1 if backwards else 1]:
        state = cell(of_inputs.select(0, place), linear(state[0], weights[1], biases[1]), state)
        for projection in projections:
            state = [linear(state[0], projection), *state[1:]]
        outputs[place] = state[0].unsqueeze(0)
    return concat([outputs[place] for place in sorted(outputs)], 0), state


def run(
    cell: Cell, x: Value, first: "Value | State", weights: Any, has_bias: Any, *rest: Any
) -> Any:
    if not isinstance(has_bias, bool):
        raise Unsupported("a recurrent layer takes a PackedSequence, whose shape follows the data")
    layers, rate, train, is_bidirectional, is_batch_first = rest
    directions = 2 if is_bidirectional else 1
    each = len(weights) // (layers * directions)
    x = x.transpose(0, 1) if is_batch_first else x
    lasts = []
    for layer in range(layers):
        x = dropout(x, rate, train and layer > 0)
        outputs = []
        for direction in range(directions):
            place = layer * directions + direction
            state = [
                own.select(0, place) for own in ([first] if isinstance(first, Value) else first)
            ]
            own = weights[place * each : (place + 1) * each]
            output, last = run_direction(
                cell, x, state, own, has_bias=has_bias, backwards=direction == 1
            )
            outputs.append(output)
            lasts.append([part.unsqueeze(0) for part in last])
        x = concat(outputs, 2)
    states = (concat(parts, 0) for parts in zip(*lasts, strict=True))
    return (x.transpose(0, 1) if is_batch_first else x, *states)


CELLS: dict[str, Cell] = {
    "lstm": lstm_cell,
    "gru": gru_cell,
    "rnn_tanh": partial(plain_cell, "tanh"),
    "rnn_relu": partial(plain_cell, "relu"),
}
for name, cell in CELLS.items():
    lowers(name, is_costly=True)(partial(run, cell))
