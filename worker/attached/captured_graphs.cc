#include "worker/attached/captured_graphs.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "common/base/errors.h"
#include "common/base/text.h"

namespace tally::attached {
namespace {

// A graph is small, and takes its lane a while to capture again. Its engines are large, above all
// on a GPU, where they share no memory with those of another.
constexpr size_t kMostGraphs = 512;
constexpr size_t kMostCompiled = 32;
constexpr size_t kMostCompiledOnGpus = 4;

// Where the tensors that the servers hold end.
int64_t EndOfStored(const Layout& layout, int stored_tensors) {
  return stored_tensors == layout.num_tensors() ? layout.size() : layout.RangeOf(stored_tensors).lo;
}

// As a lane would write it. An engine gives a statistic of the slice alone.
absl::Status CopyGradient(const Layout& layout, Memory& memory, const Buffer& buffer,
                          const float* weights, float* to) {
  for (const ChunkId id : layout.AllChunks()) {
    const Layout::Chunk& chunk = layout.chunk(id);
    if (chunk.frozen) continue;
    ASSIGN_OR_RETURN(const Payload payload, memory.Read(buffer, id));
    for (const auto& [index, range] : chunk.segments) {
      const proto::Tensor& tensor = layout.tensor(index);
      if (tensor.frozen()) continue;
      const int64_t at = chunk.range.lo + range.lo;
      CopyFloats(payload.Subcord(FloatBytes(range.lo), FloatBytes(range.size())), to + at);
      const auto share = static_cast<float>(tensor.momentum());
      for (int64_t i = at; tensor.role() == proto::Tensor::STATISTIC && i < at + range.size(); ++i)
        to[i] = share * to[i] + (1 - share) * weights[i];
    }
  }
  return absl::OkStatus();
}

}  // namespace

void CapturedGraphs::AddLane() {
  const std::scoped_lock lock(mutex_);
  lanes_.push_back(std::make_unique<Lane>());
}

proto::Reply CapturedGraphs::Answer(int lane, const proto::Request& request) {
  absl::StatusOr<proto::Reply> reply = InputError("this release of tally has no such request");
  if (request.has_reserve()) reply = Reserve(lane, request.reserve());
  if (request.has_recall()) reply = Recall(request.recall());
  if (request.has_define()) reply = Define(request.define());
  if (request.has_compute()) reply = Compute(lane, request.compute());
  if (reply.ok()) return *std::move(reply);
  proto::Reply failure;
  failure.set_error(Printable(reply.status().message()));
  return failure;
}

absl::StatusOr<proto::Reply> CapturedGraphs::Reserve(int lane,
                                                     const proto::Request::Reserve& request) {
  if (request.bytes() < 1 || request.bytes() > FloatBytes(Layout::kMaxSize))
    return InputError("cannot reserve ", request.bytes(), " bytes");
  const int64_t floats = CeilDiv(request.bytes(), sizeof(float));
  const std::scoped_lock lock(mutex_);
  Reservation& own =
      reservations_[request.shared_as().empty() ? std::pair(lane, request.purpose())
                                                : std::pair(-1, request.shared_as())];
  if (own.floats != floats) {
    if (own.floats > 0) file_->Discard(own.region, std::exchange(own.floats, 0));
    ASSIGN_OR_RETURN(own.region, file_->Allocate(floats));
    own.floats = floats;
  }
  proto::Reply reply;
  reply.set_at(own.region.offset);
  return reply;
}

proto::Reply CapturedGraphs::Recall(const std::string& key) {
  const std::scoped_lock lock(mutex_);
  proto::Reply reply;
  const auto found = entries_.find(key);
  found == entries_.end() ? reply.set_unknown(true) : reply.set_note(found->second.note);
  return reply;
}

std::map<std::string, CapturedGraphs::Entry>::iterator CapturedGraphs::Stalest(
    size_t most, bool (*counts)(const Entry&)) {
  auto stalest = entries_.end();
  size_t count = 0;
  for (auto each = entries_.begin(); each != entries_.end(); ++each) {
    if (!counts(each->second)) continue;
    if (count++ == 0 || each->second.last_use < stalest->second.last_use) stalest = each;
  }
  return count > most ? stalest : entries_.end();
}

absl::StatusOr<proto::Reply> CapturedGraphs::Define(const proto::Request::Define& request) {
  Entry entry{
      .note = request.note(),
      .options = {.training_sizes = {1},
                  .precision = request.precision() == proto::BF16 ? proto::BF16 : proto::FP32,
                  .recompute = request.recompute(),
                  .workspace = workspace_},
      .stored_tensors = request.stored_tensors()};
  if (request.has_graph()) {
    proto::Graph message = request.graph();
    while (message.initializers_size() < message.layout().tensors_size())
      message.add_initializers();
    ASSIGN_OR_RETURN(Graph graph, Graph::Parse(std::move(message)));
    const auto& tensors = graph.layout.proto().tensors();
    if (!graph.loss().Is("objective") || entry.stored_tensors < 0 ||
        entry.stored_tensors > tensors.size() ||
        !std::all_of(tensors.begin() + entry.stored_tensors, tensors.end(),
                     std::mem_fn(&proto::Tensor::frozen))) {
      return InputError("a captured graph ends in an objective, and trains only stored tensors");
    }
    entry.graph = std::make_shared<const Graph>(std::move(graph));
  }
  const std::scoped_lock lock(mutex_);
  entry.last_use = ++uses_;
  entries_[request.key()] = std::move(entry);
  const auto stalest =
      Stalest(kMostGraphs, [](const Entry& each) { return each.graph != nullptr; });
  if (stalest != entries_.end()) entries_.erase(stalest);
  return proto::Reply();
}

absl::Status CapturedGraphs::Compile(Entry& entry) {
  const auto lanes = static_cast<int>(lanes_.size());
  if (entry.compiled && entry.options.lanes == lanes) return absl::OkStatus();
  if (backend_ == nullptr) {
    ASSIGN_OR_RETURN(backend_, make_backend_());
  }
  entry.compiled.reset();
  const auto stalest =
      Stalest((backend_->is_accelerator() ? kMostCompiledOnGpus : kMostCompiled) - 1,
              [](const Entry& each) { return each.compiled != nullptr; });
  if (stalest != entries_.end()) stalest->second.compiled.reset();
  entry.options.lanes = lanes;
  ASSIGN_OR_RETURN(CompiledModel model, backend_->Compile(*entry.graph, entry.options));
  entry.compiled = std::make_shared<const CompiledModel>(std::move(model));
  return absl::OkStatus();
}

absl::Status CapturedGraphs::Load(Lane& lane, const Entry& entry,
                                  const proto::Request::Compute& request) {
  for (const std::unique_ptr<Lane>& other : lanes_) {
    if (request.stamp() == 0 || !other->loaded || other->loaded->stamp != request.stamp() ||
        other->loaded->compiled != entry.compiled) {
      continue;
    }
    lane.loaded = other->loaded;
    return absl::OkStatus();
  }
  lane.loaded.reset();  // So that its memory can be used again.

  const Layout& layout = entry.graph->layout;
  const Range stored{0, EndOfStored(layout, entry.stored_tensors)};
  const Range left_out{stored.hi, layout.size()};
  std::vector<Payload> chunks(layout.num_chunks());
  for (const auto& [part, at] :
       {std::pair(stored, request.weights()), std::pair(left_out, request.left_out())}) {
    if (part.empty()) continue;
    ASSIGN_OR_RETURN(const Floats floats, file_->At(at, part.size()));
    for (const ChunkId id : layout.AllChunks()) {
      const Range own = layout.chunk(id).range.Within(part);
      if (!own.empty()) chunks[id.value()].Append(Share(floats, own.lo - part.lo, own.size()));
    }
  }
  ASSIGN_OR_RETURN(auto weights, entry.compiled->memory->Load(std::move(chunks)));
  lane.loaded = std::make_shared<const Loaded>(entry.compiled, request.stamp(), std::move(weights));
  return absl::OkStatus();
}

absl::StatusOr<proto::Reply> CapturedGraphs::Compute(int number,
                                                     const proto::Request::Compute& request) {
  proto::Reply reply;
  std::unique_lock lock(mutex_);
  const auto found = entries_.find(request.key());
  if (found == entries_.end() || found->second.graph == nullptr) {
    reply.set_unknown(true);
    return reply;
  }
  Lane& lane = *lanes_[number];
  found->second.last_use = ++uses_;
  RETURN_IF_ERROR(Compile(found->second));
  RETURN_IF_ERROR(Load(lane, found->second, request));
  const std::shared_ptr<const Graph> graph = found->second.graph;
  const int64_t stored = EndOfStored(graph->layout, found->second.stored_tensors);
  const std::shared_ptr<const Loaded> loaded = lane.loaded;
  const CompiledModel& model = *loaded->compiled;
  reply.set_description(model.description);
  reply.set_on_gpu(backend_->is_accelerator());
  lock.unlock();

  ASSIGN_OR_RETURN(const Floats weights, file_->At(request.weights(), stored));
  ASSIGN_OR_RETURN(const Floats gradient, file_->At(request.gradient(), stored));
  const int64_t tokens = graph->input_tokens() * FloatsOf(ScalarType::kInt64);
  const int64_t inputs = tokens + graph->input_floats();
  const int64_t end = inputs + graph->input_rows();
  ASSIGN_OR_RETURN(const Floats data, file_->At(request.batch(), end + graph->positions()));
  lane.batch.size = 1;
  lane.batch.tokens.resize(graph->input_tokens());
  if (tokens > 0) std::memcpy(lane.batch.tokens.data(), data.get(), FloatBytes(tokens));
  lane.batch.inputs.assign(data.get() + tokens, data.get() + inputs);
  lane.batch.rows.assign(data.get() + inputs, data.get() + end);

  ASSIGN_OR_RETURN(const std::unique_ptr<Buffer> buffer, model.memory->Acquire(number));
  const SliceTask task{.batch = lane.batch,
                       .step = Step(request.seed()),
                       .outputs = absl::MakeSpan(data.get() + end, graph->positions()),
                       .row_gradient = absl::MakeSpan(data.get() + inputs, graph->input_rows())};
  RETURN_IF_ERROR(model.engines[number]->Train(task, *loaded->weights, *buffer).status());
  RETURN_IF_ERROR(
      CopyGradient(graph->layout, *model.memory, *buffer, weights.get(), gradient.get()));
  return reply;
}

}  // namespace tally::attached
