# The servers' optimizers. Names, formulas and defaults are those of PyTorch, and not of Flux.
# `lr` is a number, or a function of the step, from 1.

struct Optimizer
    kind::String
    lr::Any
    settings::NamedTuple
    nesterov::Bool
end

SGD(; lr=1e-3, momentum=0, weight_decay=0, nesterov=false) =
    Optimizer("sgd", lr, (; momentum, weight_decay), nesterov)
Adam(; lr=1e-3, betas=(0.9, 0.999), eps=1e-8, weight_decay=0) =
    Optimizer("adam", lr, (; beta1=betas[1], beta2=betas[2], eps, weight_decay), false)
AdamW(; lr=1e-3, betas=(0.9, 0.999), eps=1e-8, weight_decay=0.01) =
    Optimizer("adamw", lr, Adam(; betas, eps, weight_decay).settings, false)
RMSprop(; lr=0.01, alpha=0.99, eps=1e-8, momentum=0, weight_decay=0) =
    Optimizer("rmsprop", lr, (; alpha, eps, momentum, weight_decay), false)
Adagrad(; lr=0.01, eps=1e-10, weight_decay=0) =
    Optimizer("adagrad", lr, (; eps, weight_decay), false)

"As a ParamGroup of proto/plan.proto."
function param_group(optimizer::Optimizer, steps)
    lr = optimizer.lr isa Real ? [optimizer.lr] : map(optimizer.lr, 1:max(steps, 1))
    (; lr, map(value -> [value], optimizer.settings)..., optimizer.nesterov)
end

"As an Optimizer of proto/job.proto, for the run's job.yaml."
function summarize(optimizer::Optimizer, group)
    settings = optimizer.settings
    betas = haskey(settings, :beta1) ? [settings.beta1, settings.beta2] : nothing
    others = Base.structdiff(settings, (; beta1=0, beta2=0))
    (; optimizer.kind, lr=maximum(group.lr), betas, others...)
end
