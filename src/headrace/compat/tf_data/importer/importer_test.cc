#include "headrace/compat/tf_data/importer/importer.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "absl/strings/str_join.h"
#include "headrace/compat/tf_data/importer/test_graphs.h"
#include "headrace/ops/tensor_proto.h"
#include "headrace/ops/tensors.h"

namespace headrace::compat::importer {
namespace {

using ops::Attr;
using ops::Type;
using testing::HasSubstr;
using testing::UnorderedElementsAreArray;
using Division = v1::Division;
using G = GraphWriter;
using Out = G::Out;
using Texts = std::vector<std::string>;

const Out kInput = {"a"};

std::string TextOf(const Element& element) {
  std::string text;
  for (const Element& component : element.As<Nest>()->items) {
    const Tensor& tensor = *component.As<Tensor>();
    text += absl::StrJoin(tensor.strings(), ",");
    const StatusOr<ops::Ints> numbers = ops::Ints::Of(tensor, "");
    for (int64_t i = 0; numbers.ok() && i < numbers->size(); ++i) {
      absl::StrAppend(&text, i > 0 ? "," : "", (*numbers)[i]);
    }
    text += ';';
  }
  return text;
}

Out Remainder(G& g, int64_t divisor) { return g.Add("FloorMod", {kInput, g.Int(divisor)}); }

Out AddNoise(G& g) {
  const Out shape = g.Constant({DType::kInt64, {0}, Buffer()});
  const Out noise = g.Add("RandomUniformInt", {shape, g.Int(0), g.Int(1 << 30)},
                          {{"Tout", Attr::Of(Type::kInt64)}});
  return g.Add("AddV2", {kInput, noise});
}

Out Uneven(G& g, const Out& input) {
  return g.Interleave(input, 3, 2, [](G& f) {
    const Out start = f.Add("Mul", {kInput, f.Int(10)});
    return f.Add("RangeDataset", {start, f.Add("AddV2", {start, Remainder(f, 5)}), f.Int(1)});
  });
}

Out Groups(G& g, const Out& input) {
  const auto key = [](G& f) { return Remainder(f, 4); };
  const auto size = [](G& f) { return f.Add("AddV2", {kInput, f.Int(3)}); };
  const auto reduce = [](G& f) { return f.Batch({"b"}, 2); };
  return g.Add(
      "GroupByWindowDataset", {input},
      {{"key_func", g.Function({Type::kInt64}, Type::kInt64, key)},
       {"window_size_func", g.Function({Type::kInt64}, Type::kInt64, size)},
       {"reduce_func", g.Function({Type::kInt64, Type::kVariant}, Type::kVariant, reduce)}});
}

class ImporterTest : public testing::Test {
 protected:
  ImporterTest() {
    std::filesystem::create_directories(folder_);
    for (int file = 0; file < 5; ++file) {
      std::ofstream lines(names_.emplace_back(folder_ / absl::StrCat(file, ".txt")));
      for (int line = 0; line < 3 * file; ++line) lines << file << "-" << line << "\n";
    }
    root_ = *DataRoot::Open(folder_);
  }
  ~ImporterTest() override { std::filesystem::remove_all(folder_); }

  Out Lines(G& g) const {
    const Out names =
        g.Add("TensorSliceDataset", {g.Constant({DType::kBytes, {5}, names_})},
              {{"Toutput_types", G::Types(Type::kString)}, {"is_files", Attr::Bool(true)}});
    const auto read = [](G& f) {
      return f.Add("TextLineDataset", {kInput, f.String(""), f.Int(0)});
    };
    return g.Interleave(g.Shuffle(names, 5), 2, 1, read, Type::kString);
  }

  // Between them, they have every kind of cursor.
  std::vector<tf::Graph> Graphs() const {
    const std::vector<G::Body> bodies = {
        [](G& g) { return g.Batch(g.Map(g.Counted("Repeat", g.Range(7), 3), AddNoise), 4); },
        [](G& g) { return g.Counted("Repeat", g.Shuffle(Uneven(g, g.Range(9)), 6), 2); },
        [](G& g) { return Uneven(g, g.Shuffle(Uneven(g, g.Range(8)), 4, 7)); },
        [](G& g) {
          const Out numbers = g.Map(g.Range(90), AddNoise);
          return g.Shuffle(g.Shuffle(g.Shuffle(numbers, 1), 3, 7), 70);
        },
        [](G& g) { return Groups(g, g.Shuffle(g.Range(150), 20)); },
        [](G& g) { return g.Add("UnbatchDataset", {Groups(g, Uneven(g, g.Range(20)))}); },
        [](G& g) {
          return g.Batch(g.Counted("Repeat", g.Cache(g.Map(g.Range(70), AddNoise)), 3), 9);
        },
        [](G& g) {
          const Out odd = g.Filter(
              g.Range(30), [](G& f) { return f.Add("Equal", {Remainder(f, 2), f.Int(1)}); });
          const Out both = g.Add("ConcatenateDataset", {g.Counted("Take", odd, 4), g.Range(9)});
          return g.Zip(g.Counted("Skip", both, 2),
                       g.Add("ShardDataset", {odd, g.Int(2), g.Int(1)}));
        },
        [](G& g) {
          const Out choices = g.Map(g.Range(40), [](G& f) { return Remainder(f, 2); });
          return g.Add("DirectedInterleaveDataset", {choices, g.Range(3), Uneven(g, g.Range(5))},
                       {{"N", Attr::Int(2)}});
        },
        [](G& g) {
          const auto divide = [](G& f) { return f.Add("FloorDiv", {kInput, Remainder(f, 3)}); };
          return g.Add("IgnoreErrorsDataset", {g.Batch(g.Map(g.Range(20), divide), 2)});
        },
        [](G& g) {
          const auto is_small = [](G& f) { return f.Add("Less", {kInput, f.Int(12)}); };
          const Out small =
              g.Add("TakeWhileDataset", {g.Range(30)},
                    {{"predicate", g.Function({Type::kInt64}, Type::kBool, is_small)}});
          return g.Batch(g.Zip(small, g.Add("RandomDataset", {g.Int(0), g.Int(0)})), 5);
        },
        [this](G& g) { return g.Counted("Repeat", Lines(g), 2); },
    };
    std::vector<tf::Graph> graphs;
    graphs.reserve(bodies.size());
    for (const G::Body& body : bodies) graphs.push_back(G::Write(body));
    return graphs;
  }

  StatusOr<Source> Import(const tf::Graph& graph, Division::Sharding sharding, int parts) const {
    v1::Source source;
    source.set_length(parts);
    source.mutable_imported()->set_sharding(sharding);
    const Element bytes(Blob{.data = Buffer::Adopt(graph.SerializeAsString())});
    return GraphImporter(root_).Import(source, {&bytes, 1});
  }

  // With `positions`, adds the one after each element.
  StatusOr<Texts> Drain(Cursor& cursor, std::vector<Position>* positions = nullptr,
                        size_t count_max = 1000) const {
    Texts texts;
    for (Samples one; texts.size() < count_max; one.clear()) {
      HR_RETURN_IF_ERROR(cursor.Read(1, one, context_));
      if (one.empty()) break;
      texts.push_back(TextOf(one[0].value));
      if (positions) cursor.Save(positions->emplace_back());
    }
    return texts;
  }

  // What all parts give, one part after the other.
  Texts Run(const G::Body& body, Division::Sharding sharding = Division::OFF, int parts = 1) const {
    const Source source = Import(G::Write(body), sharding, parts).value();
    Texts all;
    for (int part = 0; part < parts; ++part) {
      const Texts texts = Drain(*source.splits->Open(part, 0)).value();
      all.insert(all.end(), texts.begin(), texts.end());
    }
    return all;
  }

  StatusOr<GraphFacts> FactsOf(const G::Body& body) const {
    return Inspect(G::Write(body).SerializeAsString(), &root_);
  }

  const std::filesystem::path folder_ =
      std::filesystem::path(testing::TempDir()) / absl::StrCat("importer-", Entropy());
  Texts names_;
  DataRoot root_;
  ThreadPool threads_{"test", 2};
  Context context_{
      .seed = 1, .threads = threads_, .scratch = HeapAllocator(), .output = HeapAllocator()};
};

TEST_F(ImporterTest, GoesOnAlikeFromEveryPosition) {
  int number = 0;
  for (const tf::Graph& graph : Graphs()) {
    for (const auto sharding : {Division::OFF, Division::DYNAMIC, Division::FILE_OR_DATA}) {
      SCOPED_TRACE(absl::StrCat("graph ", number / 3, ", policy ", sharding));
      ++number;
      const Source source = Import(graph, sharding, 2).value();
      std::vector<Position> positions;
      const Texts all = Drain(*source.splits->Open(1, 0), &positions).value();
      ASSERT_FALSE(all.empty());
      for (size_t i = 0; i < all.size(); ++i) {
        EXPECT_LT(positions[i].size(), 50U);
        const CursorPtr cursor = source.splits->Open(1, 0);
        PositionReader words(positions[i]);
        ASSERT_EQ(cursor->Restore(words, context_), Status());
        std::vector<Position> later(1);
        cursor->Save(later[0]);
        const auto done = static_cast<ptrdiff_t>(i);
        ASSERT_EQ(Drain(*cursor, &later).value(), Texts(all.begin() + done + 1, all.end()));
        ASSERT_EQ(later, std::vector(positions.begin() + done, positions.end()));
      }
    }
  }
}

TEST_F(ImporterTest, NoWordsMeanTheStart) {
  for (const tf::Graph& graph : Graphs()) {
    const Source source = Import(graph, Division::OFF, 1).value();
    const CursorPtr cursor = source.splits->Open(0, 0);
    PositionReader none({});
    ASSERT_EQ(cursor->Restore(none, context_), Status());
    EXPECT_EQ(Drain(*cursor).value(), Drain(*source.splits->Open(0, 0)).value());
  }
}

TEST_F(ImporterTest, PartsGiveEachElementOnce) {
  const std::vector<G::Body> bodies = {
      [this](G& g) { return g.Shuffle(g.Counted("Repeat", Lines(g), 2), 7); },
      [](G& g) { return g.Counted("Repeat", g.Cache(g.Shuffle(Uneven(g, g.Range(11)), 5)), 3); },
      [](G& g) { return g.Zip(Uneven(g, g.Range(9)), g.Counted("Repeat", g.Range(5), -1)); },
      [](G& g) { return g.Zip(g.Range(9), g.Shuffle(g.Range(20), 20, 3)); },
      [](G& g) { return g.Add("ConcatenateDataset", {g.Range(2), g.Range(7)}); },
  };
  for (const G::Body& body : bodies) {
    for (const auto sharding : {Division::DYNAMIC, Division::DATA, Division::FILE_OR_DATA}) {
      for (const int parts : {2, 3, 7}) {
        EXPECT_THAT(Run(body, sharding, parts), UnorderedElementsAreArray(Run(body)));
      }
    }
  }
}

TEST_F(ImporterTest, StaticPoliciesDealAsTensorFlowDoes) {
  const auto hinted = [](G& g) {
    return g.Batch(g.Add("ShardDataset", {g.Range(5), g.Int(-1), g.Int(-1)}), 2);
  };
  EXPECT_EQ(Run(hinted, Division::HINT, 2), (Texts{"0,2;", "4;", "1,3;"}));
  EXPECT_EQ(FactsOf(hinted)->PartsMax(Division::OFF).status().code(),
            StatusCode::kFailedPrecondition);

  const auto batches = [](G& g) { return g.Batch(g.Range(5), 2); };
  EXPECT_EQ(Run(batches, Division::DATA, 2), (Texts{"0,1;", "4;", "2,3;"}));
  EXPECT_EQ(FactsOf(batches)->PartsMax(Division::DATA).value(), 3U);
  EXPECT_EQ(FactsOf(batches)->PartsMax(Division::FILE).status().code(), StatusCode::kNotFound);

  const auto lines = [this](G& g) { return Lines(g); };
  const Source source = Import(G::Write(lines), Division::FILE, 4).value();
  EXPECT_EQ(Drain(*source.splits->Open(1, 0)).value(), (Texts{"1-0;", "1-1;", "1-2;"}));
  EXPECT_EQ(FactsOf(lines)->PartsMax(Division::FILE).value(), 5U);
  EXPECT_EQ(Import(G::Write(lines), Division::FILE, 6).status().code(),
            StatusCode::kInvalidArgument);
}

TEST_F(ImporterTest, AnEndlessRepeatFeedsEveryPartOrEnds) {
  const auto endless = [](G& g) { return g.Counted("Repeat", g.Range(1), -1); };
  EXPECT_EQ(Run(endless, Division::DYNAMIC, 3).size(), 3000U);
  const auto cached = [](G& g) { return g.Counted("Repeat", g.Cache(g.Range(1)), -1); };
  EXPECT_EQ(Run(cached, Division::DYNAMIC, 3).size(), 1000U);
  EXPECT_EQ(FactsOf(cached)->PartsMax(Division::DYNAMIC).value(), 1U);
  EXPECT_TRUE(FactsOf(cached)->counts_in_each_part);
  EXPECT_FALSE(FactsOf(endless)->counts_in_each_part);
  const auto taken = [&](G& g) { return g.Counted("Take", endless(g), 2); };
  EXPECT_EQ(Run(taken, Division::DYNAMIC, 3).size(), 6U);
  EXPECT_TRUE(FactsOf(taken)->counts_in_each_part);
  EXPECT_EQ(FactsOf(cached)->cardinality, GraphFacts::kInfinite);
}

TEST_F(ImporterTest, OnlyASeededShuffleIsTheSameInEachIterationAndCopy) {
  for (const int seed : {0, 5}) {
    const auto body = [&](G& g) { return g.Shuffle(g.Range(30), 30, seed); };
    const Texts copies = Run(body, Division::OFF, 2);
    const Texts first(copies.begin(), copies.begin() + 30);
    EXPECT_EQ(first == Texts(copies.begin() + 30, copies.end()), seed != 0);
    ++context_.seed;
    EXPECT_EQ(first == Run(body), seed != 0);
  }
}

TEST_F(ImporterTest, AShuffleAtItsLimitInBytesDrainsOrRefusesToBeCut) {
  // The elements share their 32 MiB, so 32 of them reach the limit.
  const auto shuffle = [](G& g) {
    const Out large =
        g.Add("TensorDataset",
              {g.Constant({DType::kUint8, {32 << 20}, Buffer::Adopt(std::string(32 << 20, 0))})},
              {{"Toutput_types", G::Types(Type::kUint8)}});
    return g.Add(
        "ShuffleDataset",
        {g.Zip(g.Range(80), g.Counted("Repeat", large, -1)), g.Int(50), g.Int(1), g.Int(1)},
        {{"reshuffle_each_iteration", Attr::Bool(false)}});
  };
  const Source source = Import(G::Write(shuffle), Division::OFF, 1).value();
  std::vector<Position> positions;
  const Texts all = Drain(*source.splits->Open(0, 0), &positions).value();
  Texts numbers;
  for (int i = 0; i < 80; ++i) numbers.push_back(absl::StrCat(i, ";;"));
  ASSERT_THAT(all, UnorderedElementsAreArray(numbers));
  EXPECT_THAT(Texts(all.begin(), all.begin() + 32), UnorderedElementsAreArray(numbers.data(), 32));
  for (ptrdiff_t i = 0; i < std::ssize(all); ++i) {
    const CursorPtr cursor = source.splits->Open(0, 0);
    PositionReader words(positions[i]);
    ASSERT_EQ(cursor->Restore(words, context_), Status());
    ASSERT_EQ(Drain(*cursor).value(), Texts(all.begin() + i + 1, all.end()));
  }

  const auto cut = [&](G& g) { return g.Counted("Skip", shuffle(g), 5); };
  const Source other = Import(G::Write(cut), Division::OFF, 1).value();
  EXPECT_THAT(Drain(*other.splits->Open(0, 0)).status().ToString(), HasSubstr("would not pick"));
}

TEST_F(ImporterTest, AFilterThatKeepsNothingGivesWayAndCanBeCancelled) {
  std::stop_source stop;
  context_.stop = stop.get_token();
  context_.yield = [&] { stop.request_stop(); };
  const auto body = [](G& g) {
    return g.Filter(g.Range(INT64_MAX), [](G& f) { return f.Bool(false); });
  };
  const Source source = Import(G::Write(body), Division::OFF, 1).value();
  EXPECT_EQ(Drain(*source.splits->Open(0, 0)).status().code(), StatusCode::kCancelled);
}

TEST_F(ImporterTest, AFunctionThatLoopsForEverCanBeCancelled) {
  std::stop_source stop;
  std::jthread canceller;
  context_.stop = stop.get_token();
  context_.trace = [&](const std::string&) {
    canceller = std::jthread([&] { stop.request_stop(); });
  };
  const auto loop = [](G& g) {
    const Attr always = g.Function({Type::kInt64}, Type::kBool, [](G& f) { return f.Bool(true); });
    const Attr same = g.Function({Type::kInt64}, Type::kInt64, [](G&) { return kInput; });
    return g.Add("While", {kInput},
                 {{"T", G::Types(Type::kInt64)}, {"cond", always}, {"body", same}});
  };
  const auto body = [&](G& g) { return g.Map(g.Range(1), loop); };
  const Source source = Import(G::Write(body), Division::OFF, 1).value();
  EXPECT_EQ(Drain(*source.splits->Open(0, 0)).status().code(), StatusCode::kCancelled);
}

TEST_F(ImporterTest, ABatchThatWouldFillTheMemoryIsAnError) {
  const auto body = [](G& g) {
    const Tensor large(DType::kInt64, {1 << 17}, Buffer::Adopt(std::string(1 << 20, 'x')));
    const Out one =
        g.Add("TensorDataset", {g.Constant(large)}, {{"Toutput_types", G::Types(Type::kInt64)}});
    return g.Batch(g.Counted("Repeat", one, -1), INT64_MAX);
  };
  const Source source = Import(G::Write(body), Division::OFF, 1).value();
  EXPECT_THAT(Message(Drain(*source.splits->Open(0, 0)).status()), HasSubstr("lower the batch"));
}

TEST_F(ImporterTest, ASourceMayBeFilledWithOneString) {
  for (const int64_t rows : {1, 3}) {
    const auto filled = [&](G& g) {
      const Out strings =
          g.Add("Fill", {g.Int(rows), g.String("x")},
                {{"T", Attr::Of(Type::kString)}, {"index_type", Attr::Of(Type::kInt64)}});
      return g.Add("TensorSliceDataset", {strings}, {{"Toutput_types", G::Types(Type::kString)}});
    };
    EXPECT_EQ(Run(filled), Texts(rows, "x;"));
  }
}

TEST_F(ImporterTest, RefusesWhatIsPastALimit) {
  const auto refusal = [&](const G::Body& body) { return Message(FactsOf(body).status()); };
  const auto stacked = [](int count, const std::function<Out(G&, const Out&)>& add) {
    return [=](G& g) {
      Out dataset = g.Range(1);
      for (int i = 0; i < count; ++i) dataset = add(g, dataset);
      return dataset;
    };
  };
  EXPECT_THAT(refusal(stacked(60, [](G& g, const Out& in) { return g.Zip(in, in); })),
              HasSubstr("at most 4096 others"));
  EXPECT_THAT(refusal(stacked(600, [](G& g, const Out& in) { return g.Counted("Take", in, 1); })),
              HasSubstr("512 deep"));
  EXPECT_THAT(refusal([](G& g) { return g.Add("OptionsDataset", {{"n0"}}); }),
              HasSubstr("its own input"));
  const auto inner = [](G& f) { return f.Range(1); };
  EXPECT_THAT(refusal([&](G& g) { return g.Interleave(g.Range(1), 1 << 20, 1, inner); }),
              HasSubstr("cycle_length"));
  EXPECT_THAT(
      refusal([](G& g) { return g.Map(g.Range(1), [](G& f) { return f.Add("f0", {kInput}); }); }),
      HasSubstr("cannot call itself"));
  const auto calls_a_large_node_often = [](G& g) {
    Attr callee = g.Function({Type::kInt64}, Type::kInt64, [](G& f) {
      return f.Add("Neg", {kInput}, {{"note", Attr::String(std::string(1 << 20, 'x'))}});
    });
    for (int level = 0; level < 11; ++level) {
      const std::string name = callee.strings[0];
      callee = g.Function({Type::kInt64}, Type::kInt64,
                          [&](G& f) { return f.Add(name, {f.Add(name, {kInput})}); });
    }
    return g.Add("MapDataset", {g.Range(1)}, {{"f", callee}});
  };
  EXPECT_THAT(refusal(calls_a_large_node_often), HasSubstr("1073741824 bytes in all"));
  names_[3] = folder_ / ".." / "other.txt";
  EXPECT_THAT(refusal([&](G& g) { return Lines(g); }), HasSubstr("other.txt is not under"));
}

void Mutate(tf::Graph& graph, Random& random) {
  const auto any = [&](auto& list) -> auto& {
    return list[static_cast<int>(random.Below(list.size()))];
  };
  auto& functions = *graph.mutable_library()->mutable_functions();
  auto& nodes = random.Below(3) == 0 ? *any(functions).mutable_nodes() : *graph.mutable_nodes();
  tf::Node& node = any(nodes);
  const std::vector<int64_t> numbers = {0, 1, -1, -2, 3, 1 << 20, INT64_MAX, INT64_MIN};
  const uint64_t how = random.Below(6);
  if (how == 0) node.set_op(any(nodes).op());
  if (how == 1 && node.inputs_size() > 0) any(*node.mutable_inputs()) = any(nodes).name();
  if (how == 2) any(*node.mutable_attrs()) = tf::Node::Entry(any(any(nodes).attrs()));
  if (how == 3) node.add_inputs((random.Below(2) == 0 ? "^" : "") + any(nodes).name());
  for (tf::Node::Entry& entry : *node.mutable_attrs()) {
    tf::Attr& attr = *entry.mutable_attr();
    if (how >= 4 && attr.has_tensor()) {
      attr.clear_tensor();
      ops::EncodeConstant(graph::Scalar(any(numbers)), *attr.mutable_tensor());
    }
    if (how >= 4 && attr.has_function()) {
      attr.mutable_function()->set_name(any(functions).signature().name());
    }
  }
}

TEST_F(ImporterTest, MutatedGraphsAndPositionsRunOrAreRefused) {
  const std::vector<tf::Graph> graphs = Graphs();
  int ran = 0;
  for (uint64_t seed = 0; seed < 1500; ++seed) {
    SCOPED_TRACE(absl::StrCat("seed ", seed));
    Random random(seed);
    tf::Graph graph = graphs[seed % graphs.size()];
    for (uint64_t left = random.Below(3); left > 0; --left) Mutate(graph, random);
    const auto sharding = static_cast<Division::Sharding>(random.Below(6));
    const Status inspected = Inspect(graph.SerializeAsString(), nullptr).status();
    const StatusOr<Source> source = Import(graph, sharding, 2);
    ASSERT_TRUE(inspected.ok() || !source.ok()) << inspected;
    if (!source.ok()) continue;

    // It stops whatever takes long, as a client that has left would.
    std::stop_source stop;
    context_.stop = stop.get_token();
    context_.yield = [&] { stop.request_stop(); };
    std::vector<Position> positions;
    const Status status = Drain(*source->splits->Open(0, 0), &positions, 20).status();
    ASSERT_TRUE(status.code() != StatusCode::kCancelled || stop.stop_requested()) << status;
    if (positions.empty()) continue;
    ++ran;
    Position& position = positions.back();
    position[random.Below(position.size())] =
        random.Below(2) == 0 ? random.Below(9) : random.Next();
    PositionReader words(position);
    const CursorPtr cursor = source->splits->Open(0, 0);
    if (cursor->Restore(words, context_).ok()) Drain(*cursor, nullptr, 5).IgnoreError();
  }
  EXPECT_GT(ran, 500);
}

}  // namespace
}  // namespace headrace::compat::importer
