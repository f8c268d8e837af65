#include "python_host.h"

#include "blocks.h"
#include "convert.h"
#include "headrace/io/cached_reader.h"
#include "tokenizer.h"
#include "video_decoder.h"

namespace headrace::python {
namespace {

class PythonGenerator final : public Generator {
 public:
  PythonGenerator(nb::object step, nb::object codec)
      : step_(std::move(step)), codec_(std::move(codec)) {}

  StatusOr<std::optional<Element>> Next(uint64_t key) override {
    return WithPython(codec_.get(), [&]() -> std::optional<Element> {
      const nb::tuple one_or_none(CallPython(step_.get(), key));
      if (one_or_none.empty()) return std::nullopt;
      return HoldPython(one_or_none[0], codec_.get());
    });
  }

 private:
  Held step_;
  Held codec_;
};

class PythonFunction final : public Function {
 public:
  explicit PythonFunction(nb::handle stage)
      : name_(View(EncodeText(stage.attr("name")))),
        call_(stage.attr("call")),
        describe_(stage.attr("describe")),
        codec_(stage.attr("codec")),
        blocks_(MakeBlockReader(stage)),
        stage_(nb::borrow(stage)),
        storage_(stage.attr("client").is_none() ? nullptr : MakeUrlReader(stage.attr("client"))),
        urls_(storage_) {}

  StatusOr<Element> Map(const Element& value, uint64_t key) const override {
    return WithPython(codec_.get(), [&] { return HoldPython(Call(value, key), codec_.get()); });
  }

  StatusOr<bool> Test(const Element& value, uint64_t key) const override {
    return WithPython(codec_.get(), [&] { return static_cast<bool>(nb::bool_(Call(value, key))); });
  }

  StatusOr<std::unique_ptr<Generator>> Expand(const Element& value, uint64_t key) const override {
    return WithPython(codec_.get(), [&]() -> std::unique_ptr<Generator> {
      return std::make_unique<PythonGenerator>(Call(value, key), codec_.get());
    });
  }

  std::string Name() const override { return name_; }

  std::string DescribeInput(uint64_t index) const override {
    const auto describe = [&] {
      return std::string(View(EncodeText(CallPython(describe_.get(), index))));
    };
    return WithPython(codec_.get(), describe).value_or("");
  }

  StatusOr<SplitFile> FileOf(uint64_t split) const override {
    return WithPython(codec_.get(), [&] {
      const nb::tuple found(CallPython(stage_.get().attr("file_of"), split));
      SplitFile file{std::string(View(EncodeText(found[0])))};
      if (!found[1].is_none()) file.first_record = nb::cast<uint64_t>(found[1]);
      return file;
    });
  }

  std::shared_ptr<const UrlReader> Urls() const override { return urls_; }
  std::shared_ptr<const BlockReader> Blocks() const override { return blocks_; }

  StatusOr<std::shared_ptr<const Tokenizer>> LoadTokenizer() const override {
    return WithPython(codec_.get(), [&] { return MakeTokenizer(stage_.get()); });
  }

  StatusOr<std::shared_ptr<const VideoDecoder>> LoadVideoDecoder() const override {
    return WithPython(codec_.get(), [&] { return MakeVideoDecoder(stage_.get()); });
  }

  void UseCache(const std::shared_ptr<DiskCache>& cache) const override {
    if (!storage_) return;
    urls_ = ReadThroughCache(storage_, cache);
    const Gil gil;
    CallPython(stage_.get().attr("read_through"), WeakUrlReader{urls_});
    blocks_ = MakeBlockReader(stage_.get());
  }

 private:
  nb::object Call(const Element& value, uint64_t key) const {
    return CallPython(call_.get(), ToPython(value, codec_.get()), key);
  }

  std::string name_;
  Held call_;
  Held describe_;
  Held codec_;
  mutable std::shared_ptr<const BlockReader> blocks_;  // See `urls_`.
  Held stage_;
  std::shared_ptr<const UrlReader> storage_;
  mutable std::shared_ptr<const UrlReader> urls_;  // Changes only while the program is built.
};

}  // namespace

std::shared_ptr<const Function> MakeFunction(nb::handle stage) {
  return std::make_shared<PythonFunction>(stage);
}

StatusOr<Functions> PythonHost::Load(std::span<const Element> code) {
  return WithPython(Py_None, [&] {
    nb::list constants;
    for (const Element& constant : code) constants.append(ToPython(constant, Py_None));
    const nb::object stages = CallPython(load_.get(), constants);
    Functions functions;
    for (nb::handle stage : stages) functions.push_back(MakeFunction(stage));
    return functions;
  });
}

}  // namespace headrace::python
