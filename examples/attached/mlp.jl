# Learns y = x² on [0, 1], with gradients that are derived by hand.
#
#   tally train --servers 1 --workers 2 -- julia mlp.jl

using Tally

struct Dense
    weight::Matrix{Float32}
    bias::Vector{Float32}
end

function Dense((inputs, outputs)::Pair)
    uniform(dims...) = (2 .* rand(Float32, dims) .- 1) ./ sqrt(Float32(inputs))
    Dense(uniform(outputs, inputs), uniform(outputs))
end

"The input, and every layer's output. All but the last go through tanh."
function activations(model, x)
    values = [x]
    for layer in model.layers
        z = layer.weight * last(values) .+ layer.bias
        push!(values, layer === last(model.layers) ? z : tanh.(z))
    end
    values
end

mse(prediction, y) = sum(abs2, prediction - y) / length(y)

"The loss, and its gradient in the shape that Zygote would give."
function loss_and_gradient(model, x, y)
    values = activations(model, x)
    delta = 2 .* (last(values) - y) ./ length(y)
    layers = ()
    for (layer, input) in Iterators.reverse(zip(model.layers, values[1:end-1]))
        layers = ((weight=delta * input', bias=vec(sum(delta; dims=2))), layers...)
        delta = (layer.weight' * delta) .* (1 .- input .^ 2)
    end
    mse(last(values), y), (; layers)
end

Tally.seed!(1)
model = (; layers=Dense.((1 => 256, 256 => 512, 512 => 256, 256 => 1)))
squares(count) = (x = rand(Float32, 1, count); (x, x .^ 2))
score((x, y)) = mse(last(activations(model, x)), y)

job = Tally.Job(
    model, Tally.Adam(lr=step -> 1e-3 * min(1, 200 / step)), squares(2048);
    global_batch=32, slice_size=16, epochs=10, evaluate=(squares(256), score),
)
for (x, y) in job
    submit!(job, loss_and_gradient(model, x, y)...)
end
ismain(job) && println("0.5² is about ", only(last(activations(model, fill(0.5f0, 1, 1)))))
