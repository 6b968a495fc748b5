#include "tests/fuzz/parsers.h"

#include <algorithm>
#include <cmath>
#include <sstream>

#include "absl/log/check.h"
#include "absl/status/statusor.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/types/span.h"
#include "common/base/sha256.h"
#include "common/numbers/safetensors.h"
#include "cpu/backend.h"
#include "data/array_header.h"
#include "data/cifar.h"
#include "data/image/exif.h"
#include "data/image/image_file.h"
#include "data/table/encoder.h"
#include "data/table/fit.h"
#include "job/job_rules.h"
#include "job/model_file.h"
#include "job/yaml_proto.h"
#include "model/builder.h"
#include "model/init.h"
#include "model/probe.h"
#include "tests/support/arrays.h"
#include "tests/support/workbooks.h"

namespace tally::fuzz {
namespace {

using namespace std::string_literals;

bool RunArray(std::string_view file) {
  const absl::StatusOr<ArrayHeader> header = ParseArrayHeader(file);
  if (!header.ok()) return false;
  CHECK_EQ(header->data_offset + Elements(header->shape) * header->type.bytes, std::ssize(file));
  return true;
}

bool RunCifar(std::string_view file) {
  const absl::StatusOr<CifarBatches> batches =
      ParseCifar(file, file.size() % 2 == 0 ? 100 : 10, true);
  if (!batches.ok()) return false;
  for (const std::string_view record : batches->records)
    CHECK(record.begin() >= file.begin() && record.end() <= file.end());
  return true;
}

bool RunImage(std::string_view file) {
  const int orientation = ExifOrientation(file);
  CHECK(orientation >= 1 && orientation <= 8);
  return ReadImage(file, {3, 2, 3}).ok() || orientation > 1;
}

bool RunJob(std::string_view file) {
  proto::Job job;
  FieldOrigins origins;
  if (!ParseYaml(std::string(file), "job", job, origins).ok() || !ResolveJob(job).ok())
    return false;
  proto::Job again;
  CHECK_OK(ParseYaml(PrintYaml(job), "printed", again, origins));
  CHECK_EQ(again.SerializeAsString(), job.SerializeAsString()) << PrintYaml(job);
  return job.model().input().empty() || BuildGraph(job).ok();
}

bool RunSafetensors(std::string_view file) {
  const absl::StatusOr<StoredTensors> tensors = ParseSafetensors(file);
  std::vector<float> values(file.size());
  return tensors.ok() && std::ranges::all_of(*tensors, [&](const auto& entry) {
           return entry.second.ReadFloats({0, Elements(entry.second.shape)}, values.data()).ok();
         });
}

// A file with that graph, no tensors, and the right checksum.
std::string ModelFileOf(std::string_view graph) {
  const std::string digits(64, '0');
  std::string file = Safetensors(
      absl::StrCat(R"({"__metadata__":{"tally_model":"1","sha256":")", digits, R"(","graph":")",
                   absl::StrReplaceAll(graph, {{"'", R"(\")"}, {"\n", ""}}), R"("}})"),
      "");
  const size_t at = file.find(digits);
  return file.replace(at, digits.size(),
                      Sha256(file.substr(0, at) + file.substr(at + digits.size())));
}

// A graph that passes the checks must also run.
void RunGraph(const Graph& graph) {
  constexpr int64_t kMostNumbers = 1 << 14;
  for (const Graph* each : {&graph, &graph.ForEvaluation()}) {
    const auto is_large = [](const ValueType& value) { return value.size() > kMostNumbers; };
    if (std::ranges::any_of(each->values, is_large) || graph.layout.size() > kMostNumbers) return;
  }
  const CompiledModel model =
      CpuBackend().Compile(graph, {.training_sizes = {2}, .evaluation_sizes = {2}}).value();
  const auto weights = model.memory->Load(InitialWeights(graph, 0)).value();
  const Batch batch = ProbeBatch(graph, 2, 0);
  CHECK_OK(model.engines[0]->Train({batch}, *weights, *model.memory->Acquire(0).value()));
  CHECK_OK(model.engines[0]->Evaluate(batch, *weights, {}));
}

// The file's checksum would keep all damage from its graph, so that may come bare.
bool RunSavedModel(std::string_view given) {
  std::istringstream file(given.starts_with("{'") ? ModelFileOf(given) : std::string(given));
  const absl::StatusOr<proto::Graph> saved = ParseModelFile(file);
  if (!saved.ok()) return false;
  proto::Job job;
  job.set_loss(proto::Job::CROSS_ENTROPY);
  job.mutable_batch()->set_slice(2);
  job.mutable_model()->set_file("net.tally");
  job.mutable_model()->set_graph(EncodeGraph(*saved));
  if (!ResolveModelFile("/", *job.mutable_model()).ok()) return false;
  const absl::StatusOr<Graph> graph = BuildGraph(job);
  if (graph.ok()) RunGraph(*graph);
  return graph.ok();
}

bool RunTableWithTarget(std::string_view file, const std::string& target) {
  proto::Job job;
  job.set_loss(file.size() % 2 == 0 ? proto::Job::MSE : proto::Job::CROSS_ENTROPY);
  proto::Data::Split& split = *job.mutable_data()->mutable_train();
  split.add_target(target);
  const absl::StatusOr<Table> table = Table::Parse(file, split);
  if (!table.ok()) return false;
  const absl::StatusOr<FittedTable> fitted = FitTable(*table, job);
  if (!fitted.ok()) return false;
  const absl::StatusOr<Table> again = Table::ParseAnother(file, {}, split, fitted->preprocessing);
  if (!again.ok()) return false;
  absl::StatusOr<Encoder> encoder = Encoder::Create(*again, fitted->preprocessing, true);
  const auto check = [](const Row& /*row*/, absl::Span<const float> inputs,
                        absl::Span<const float> targets) {
    CHECK(std::isfinite(targets[0]) &&
          std::ranges::all_of(inputs, [](float input) { return std::isfinite(input); }));
    return absl::OkStatus();
  };
  return encoder.ok() && encoder->ForEachRow(check).ok();
}

bool RunTable(std::string_view file) {
  return RunTableWithTarget(file, "y") || RunTableWithTarget(file, "-1");
}

// The archive's checksums would keep most damage from the cells, so the rows may come bare.
bool RunWorkbook(std::string_view file) {
  if (file.starts_with("PK")) return RunTable(file);
  return RunTable(Workbook({.rows = std::string(file),
                            .strings = "<si><t>y</t></si>",
                            .styles = "<cellXfs><xf/><xf numFmtId='14'/></cellXfs>"}));
}

std::string FromBase64(std::string_view text) {
  std::string bytes;
  CHECK(absl::Base64Unescape(text, &bytes));
  return bytes;
}

constexpr std::string_view kJob = R"(model:
  input: [2, 8, 8]
  layers: [conv: {channels: 4, kernel: 3, groups: 2}, residual: {layers: [layer_norm, gelu]},
           avg_pool: {kernel: 2}, adaptive_avg_pool, flatten, linear: {features: 2}]
  freeze: ["0.*", "!*.bias"]
loss: cross_entropy
class_weights: [1, 2.5]
data: {train: {npz: a b.npz, inputs: x, targets: y}, eval: {fraction: 0.1}, augment: [random_flip]}
batch: {global: 8}
optimizer: {kind: rmsprop, groups: [{match: linear, lr: 1e-2}], schedule: {kind: cosine}}
patience: 2
epochs: 1
)";

constexpr std::string_view kGraph = R"({'layout':{'tensors':[{'name':'c','shape':[4,2,3,1]},
{'name':'w','shape':[4]},{'name':'l','shape':[12,4]}]},'initializers':[{'spread':1},{'center':1},{}],
'nodes':[{'op':'input','outputs':['0'],'attributes':{'shape':{'ints':[2,5,2]}}},
{'op':'conv','inputs':['0'],'outputs':['1'],'examples':1,'tensors':{'weight':'c'},
'shapes':[{'sizes':[2,5,2],'image':true}],'attributes':{'channels':{'ints':[4]},'kernel':{'ints':[3,1]}}},
{'op':'max_pool','inputs':['1'],'outputs':['2'],'examples':1,'shapes':[{'sizes':[4,3,2],'image':true}],
'attributes':{'kernel':{'ints':[1,2]}}},
{'op':'parameter','outputs':['3'],'examples':1,'tensors':{'weight':'w'},
'attributes':{'shape':{'ints':[4]},'stored':{'ints':[4]}}},
{'op':'map','inputs':['2','3'],'outputs':['4'],'examples':1,'attributes':{'function':{'text':'multiply'},
'shape':{'ints':[3,4]},'strides':{'ints':[4,1,0,-1]},'offsets':{'ints':[0,3]}}},
{'op':'linear','inputs':['4'],'outputs':['5'],'examples':3,'tensors':{'weight':'l'},
'attributes':{'features':{'ints':[12]}}},
{'op':'attention','inputs':['5'],'outputs':['6'],'examples':1,'shapes':[{'sizes':[3,12]}],
'attributes':{'heads':{'ints':[2]},'packed':{'ints':[1]},'rate':{'reals':[0.5]},'layer':{'ints':[1]}}},
{'op':'constant','outputs':['7'],'examples':1,
'attributes':{'element':{'text':'int64'},'data':{'data':'AgAAAAAAAAABAAAAAAAAAA=='}}},
{'op':'gather','inputs':['6','7'],'outputs':['8'],'examples':1,'shapes':[{'sizes':[1,3,4]},{'sizes':[1,2]}]},
{'op':'concat','inputs':['8','4'],'outputs':['9'],'examples':1,'shapes':[{'sizes':[2,4]},{'sizes':[3,4]}]},
{'op':'convolve','inputs':['9','3'],'outputs':['10'],'examples':1,'attributes':{'channels':{'ints':[2]}},
'shapes':[{'sizes':[1,5,2,2]},{'sizes':[2,2,1,1]}]},
{'op':'reduce','inputs':['10'],'outputs':['11'],'examples':1,'shapes':[{'sizes':[2,5,2]}],
'attributes':{'function':{'text':'sum'}}}]})";

// Each is 3 by 2 pixels.
constexpr std::string_view kPng =
    "iVBORw0KGgoAAAANSUhEUgAAAAMAAAACCAQAAAA3fa6RAAAAD0lEQVR4nGNggIETKQwMAARaAS2s2RDbAAAAAElFTk"
    "SuQmCC";
constexpr std::string_view kJpeg =
    "/9j/4AAQSkZJRgABAQAAAQABAAD/2wBDAP////////////////////////////////////////////////////////"
    "//////////////////////////////wAALCAACAAMBAREA/8QAFAABAAAAAAAAAAAAAAAAAAAAAv/EABcQAQADAAAA"
    "AAAAAAAAAAAAAAEAscH/2gAIAQEAAD8ADhRP/9k=";
constexpr std::string_view kBmp =
    "Qk1GAAAAAAAAAD4AAAAoAAAAAwAAAAIAAAABAAEAAAAAAAgAAADEDgAAxA4AAAIAAAACAAAAAAAAAP///wCgAAAAQA"
    "AAAA==";
constexpr std::string_view kTiff =
    "SUkqACIAAAALCsgegArIHoAKyB6ACwrIHoAKyB6ACsgegAsAAAEDAAEAAAADAAAAAQEDAAEAAAACAAAAAgEDAAQAAA"
    "CsAAAAAwEDAAEAAAAFgAAABgEDAAEAAAACAAAAEQEEAAEAAAAIAAAAFQEDAAEAAAAEAAAAFgEDAAEAAAACAAAAFwEE"
    "AAEAAAAaAAAAHAEDAAEAAAABAAAAUgEDAAEAAAACAAAAAAAAAAgACAAIAAgA";
constexpr std::string_view kWebp = "UklGRh4AAABXRUJQVlA4TBEAAAAvAkAAEAdQ5CrUo4CBiOh/AAA=";

constexpr std::string_view kRows = R"(<row r="2"><c t="inlineStr"><is><t>a</t></is></c>
<c r="C2" t="s"><v>0</v></c></row><row><c s="1"><v>45322</v></c><c t="b"><v>1</v></c><c><v>1</v></c>
</row><row r="5"><c t="e"><v>#N/A</v></c><c r="C5"><f>1+1</f><v>2</v></c></row>)";

}  // namespace

std::vector<Parser> Parsers() {
  return {
      {"array",
       RunArray,
       {Npy("<i2", "(3, 2)", "abcdefghijkl"), Idx(0x0B, {3, 2}, "abcdefghijkl")}},
      {"cifar",
       RunCifar,
       {std::string(3073, '\1'),
        Tar({{"d/fine_label_names.txt", "a\nb"}, {"d/train.bin", std::string(3074, '\1')}})}},
      {"image",
       RunImage,
       {FromBase64(kPng), FromBase64(kJpeg), FromBase64(kBmp), FromBase64(kTiff), FromBase64(kWebp),
        "P5 3 2 255 abcdef", "P3\n1 1\n255\n1 2 3\n",
        "Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0"s}},
      {"job", RunJob, {std::string(kJob)}},
      {"safetensors",
       RunSafetensors,
       {Safetensors(R"({"w":{"dtype":"F16","shape":[2,1],"data_offsets":[0,4]}})", "abcd")}},
      {"model", RunSavedModel, {std::string(kGraph), ModelFileOf(kGraph)}},
      {"table",
       RunTable,
       {"Title\n\na;\"b \"\"c\"\"\";y\r\n1.234,5 €;x;1\r\n(2e1);NA;2\r\n;true;3\nEnd",
        "\xff\xfe"
        "a\0,\0y\0\n\0"
        "1\0,\0"
        "2\0"s,
        "1.5 K\xf6ln 0\n2.5  Graz 1\n", "\"a\",\"y\"\n\"1\",5,0\n\"2\",7,1\n"}},
      {"workbook",
       RunWorkbook,
       {std::string(kRows), Workbook({std::string(kRows), "<si><t>y</t></si>"})}},
  };
}

}  // namespace tally::fuzz
