# The job, and its loop.

const SEED = Ref{UInt64}(0)
const SAMPLED = 16

"Seeds the global generator, and the job's order of examples. Call it before making the model."
function seed!(value::Integer)
    SEED[] = value
    Random.seed!(value)
end

mutable struct Job
    const leaves::Vector{Leaf}
    const data::Any
    const evaluate::Any
    const registration::NamedTuple
    const vectors::Dict{Int,Vector{Array{Float32}}}  # By their place in the shared file.
    vector_bytes::Int
    offsets::Vector{Int}
    # Of the batch in hand.
    weights::Int
    gradient::Int
    examples::Int  # 0 once it has been submitted.
    step::Int
    epoch::Int

    state::Symbol  # :new, :running or :done.
    main::Bool
    outcome::String  # JSON: {"result": ..., "history": [...]}.
end

"""
    Job(model, optimizer, data; global_batch, epochs or steps, ...)

Yields batches to compute: any slice, in any order, perhaps twice. When the loop ends, the model's
arrays hold the final weights.

`data` is an array, or a tuple of them, with an example at each last index. `evaluate` is such data,
and a function of one of its batches that returns the mean loss, or a named tuple of means with
`loss` among them. `frozen` and `statistics` pick arrays by name, such as "layers.1.weight".
`wire`, `staleness` and `catch_up` are for slow networks; see docs/performance.md.
"""
function Job(
    model, optimizer::Optimizer, data;
    global_batch, slice_size=nothing, epochs=nothing, steps=nothing, shuffle=true,
    clip_grad_norm=nothing, evaluate=nothing, keep_best=nothing, patience=nothing,
    wire="fp32", staleness=0, catch_up=false,
    frozen=Returns(false), statistics=name -> last(split(name, ".")) in ("μ", "σ²"),
)
    isnothing(epochs) == isnothing(steps) && refuse("give the job either epochs or steps")
    isnothing(evaluate) && !isnothing(something(keep_best, patience, Some(nothing))) &&
        refuse("keep_best and patience need evaluation; add evaluate")
    keep_best in (nothing, "loss", "accuracy") || refuse("keep_best is \"loss\" or \"accuracy\"")
    wire in ("fp32", "bf16") || refuse("wire is \"fp32\" or \"bf16\"")
    found = leaves(model; frozen, statistics)
    sets = isnothing(evaluate) ? [data] : [data, evaluate[1]]
    all_steps = @something steps epochs * cld(count_examples(data), global_batch)
    settings = param_group(optimizer, all_steps)

    job = (;
        program="julia", seed=SEED[], data=(; shuffle),
        batch=(; var"global"=global_batch, slice=slice_size),
        optimizer=(; summarize(optimizer, settings)..., clip_grad_norm, catch_up),
        (isnothing(steps) ? (; epochs) : (; steps))..., keep_best, patience, wire, staleness,
    )
    plan = (;
        job, layout=(; tensors=map(describe, found)), program=(; groups=[settings]),
        train_examples=count_examples(data),
        eval_examples=isnothing(evaluate) ? 0 : count_examples(evaluate[1]),
        data_fingerprint=fingerprint(sets),
    )
    registration = (; plan, description="Julia $VERSION, $(Sys.CPU_NAME)")
    Job(found, data, evaluate, registration, Dict(), 0, [], 0, 0, 0, 0, 0, :new, link().main, "")
end

count_examples(array::AbstractArray) = last(size(array))
function count_examples(arrays::Union{Tuple,NamedTuple})
    allequal(map(count_examples, arrays)) ||
        refuse("the data's arrays differ in their last size, which counts the examples")
    count_examples(first(arrays))
end

pick(array::AbstractArray, indices) = copy(selectdim(array, ndims(array), indices))
pick(arrays::Union{Tuple,NamedTuple}, indices) = map(array -> pick(array, indices), arrays)

function fingerprint(sets)
    spread(count) = 1:max(1, cld(count, SAMPLED)):count
    bytes2hex(sha256(repr([pick(set, spread(count_examples(set))) for set in sets])))
end

"After the loop: true in one lane of the cluster. Until then: in those that may print."
ismain(job::Job) = job.main

refuse_to_leave() = refuse(
    "the loop was left before the job's end, but it sees only some of the slices; " *
    "in place of break, give the job steps or patience",
)

"""
    submit!(job, loss, grads; weight, metrics)

Ends the batch. `loss` is a mean, and `grads` its gradient, shaped like the model as Zygote returns
it: `nothing` stands for what has none. `weight` says over how many the mean is, if not the batch's
examples. `metrics` is a named tuple of more means, for the history.
"""
function submit!(job::Job, loss::Real, grads; weight::Real=job.examples, metrics=(;))
    job.examples > 0 || refuse("submit! is called twice for one batch, or outside the loop")
    job.examples = 0
    absent = Int[]
    before, targets = vector(job, job.weights), vector(job, job.gradient)
    for (index, leaf) in enumerate(job.leaves)
        changed = !isequal(leaf.array, before[index])
        if leaf.role == :statistic
            changed ? copyto!(targets[index], leaf.array) : push!(absent, index - 1)
        elseif changed
            refuse(
                "the loop changes '$(leaf.name)', and only the servers may; remove the update, " *
                "or if it is a running statistic, have `statistics` pick it",
            )
        elseif leaf.role == :parameter
            write_gradient!(targets[index], leaf, grads, Float32(weight)) || push!(absent, index - 1)
        end
    end
    send((; done=(; loss, weight, absent, metrics)))
end

"The arrays of the shared vector that starts at byte `at`."
function vector(job::Job, at)
    get!(job.vectors, at) do
        floats = mmap(link().memory, Vector{Float32}, job.vector_bytes ÷ 4, at; grow=false)
        push!(MAPPINGS, floats)
        map(job.leaves, job.offsets) do leaf, offset
            unsafe_wrap(Array, pointer(floats) + offset, size(leaf.array))
        end
    end
end

# They would be unmapped when collected.
const MAPPINGS = Vector{Float32}[]

function load_weights!(job::Job, at)
    job.weights = at
    foreach((leaf, values) -> copyto!(leaf.array, values), job.leaves, vector(job, at))
end

function take_batch(data, numbers)
    Random.seed!(numbers[1])
    pick(data, numbers[2:end] .+ 1)
end

function evaluate(job::Job, numbers)
    data, measure = job.evaluate
    found = measure(take_batch(data, numbers))
    figures = found isa Real ? (; loss=found) : found
    metrics = Base.structdiff(figures, (; loss=0, weight=0))
    (; figures.loss, weight=get(figures, :weight, length(numbers) - 1), metrics)
end

Base.IteratorSize(::Type{Job}) = Base.SizeUnknown()

function Base.iterate(job::Job)
    job.state == :new || refuse("a job's one loop runs through all its epochs; remove the other")
    job.state = :running
    BLAS.set_num_threads(1)  # Their number changes the order of sums.
    atexit(code -> code == 0 && job.state == :running && refuse_to_leave())
    send((; register=job.registration))
    iterate(job, nothing)
end

function Base.iterate(job::Job, ::Nothing)
    job.examples == 0 || refuse("a batch has had no submit!; to leave it out, give it weight=0")
    while job.state == :running
        line = readline(link().input)
        isempty(line) && exit(1)  # The worker has said why.
        order, words... = split(line, " "; limit=startswith(line, "finish") ? 5 : 0)
        numbers = parse.(Int, order == "finish" ? words[1:3] : words)
        done = (;)
        if order == "place"
            job.vector_bytes, job.offsets = numbers[2], numbers[3:end]
            foreach((values, leaf) -> copyto!(values, leaf.array), vector(job, numbers[1]), job.leaves)
        else
            load_weights!(job, numbers[1])
        end
        if order == "train"
            job.gradient, job.step, job.epoch = numbers[3], numbers[4] + 1, numbers[5] + 1
            job.examples = length(numbers) - 6
            return take_batch(job.data, numbers[6:end]), nothing
        elseif order == "evaluate"
            done = evaluate(job, numbers[3:end])
        elseif order == "finish"
            job.main, job.outcome, job.state = numbers[3] == 1, words[4], :done
        end
        send((; done))
    end
end
