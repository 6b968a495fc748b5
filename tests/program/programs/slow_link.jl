# Three steps down a parabola, with all the settings for slow links.

using Tally

model = (; weight=Float32[1 + 2^-10])
job = Tally.Job(
    model, Tally.SGD(lr=0.25, momentum=0.5), Float32[0, 0];
    global_batch=2, slice_size=1, steps=3, wire="bf16", staleness=1, catch_up=true,
)
for _ in job
    submit!(job, only(model.weight)^2 / 2, (; model.weight))
end
