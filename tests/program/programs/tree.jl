# One step of SGD on nested, tied, frozen and unused arrays. An argument names a mistake to make.

using Tally

mutable struct Block
    weight::Matrix{Float32}
    act::Function
    μ::Vector{Float32}
end

tied = Float32[1 2 3; 4 5 6]
model = (; layers=(Block(tied, tanh, [0]), [(; weight=tied)]), unused=Float32[7], held=Float32[8])
mistake = get(ARGS, 1, "")
job = Tally.Job(
    model, Tally.SGD(lr=1, weight_decay=0.5), Float32[1, 2, 3, 6];
    global_batch=4, slice_size=3, steps=1, frozen=isequal("held"),
)
for x in job
    mean = sum(x) / length(x)
    model.layers[1].μ .= mean
    mistake == "break" && break
    mistake == "skip" && continue
    mistake == "update" && (model.unused .+= 1)
    block = Ref((; weight=fill(mean, 2, 3), act=nothing, μ=nothing))
    other = mistake == "shape" ? ones(3, 2) : Float32[0 0 0; 0 0 10]
    submit!(job, mean, (; layers=(block, [(; weight=other)]), unused=nothing, held=[1]))
end
println("tied is ", tied)
