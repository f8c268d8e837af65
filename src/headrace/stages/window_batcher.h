// What the stages share that make batches of samples of similar length, a window at a time.
#pragma once

#include <deque>
#include <memory>
#include <optional>

#include "headrace/pipeline/course.h"
#include "headrace/pipeline/window_reader.h"
#include "headrace/stages/batcher.h"
#include "headrace/tensor/length.h"

namespace headrace {

struct WindowBatching {
  // `message` is a Bucket or a BatchBySize.
  template <typename Message>
  static StatusOr<WindowBatching> From(const Message& message, const StageSetup& setup) {
    WindowBatching batching{.name = setup.kind->name,
                            .field = FieldOf(message.field()),
                            .window = Window::From(message.window()),
                            .round_size = std::max(1U, setup.round_size),
                            .stage = setup.id,
                            .changes = CountChanges(setup.course),
                            .describer = setup.describer};
    uint64_t& samples = batching.window.samples_max;
    samples = std::min(samples, kLengthMax / batching.round_size) * batching.round_size;
    if (message.has_function()) {
      HR_ASSIGN_OR_RETURN(batching.measure, setup.FunctionAt(message.function()));
    }
    return batching;
  }

  // Finite, and not negative. An error names the sample.
  StatusOr<SampleLength> Measure(Sample& sample, const Context& context) const;

  const char* name = "";
  // A sample's length is what `measure` returns, or else that of its `field`, or else its own.
  std::shared_ptr<const Function> measure;
  std::optional<Key> field;
  bool takes_floats = false;
  Window window;            // For all ranks of a round together.
  uint32_t round_size = 1;  // One batch for each coordinated rank, or else one batch.
  uint64_t stage = 0;
  uint64_t changes = 0;  // Of the job's course.
  const Describer& describer;
};

// The base of such a stage's cursor. Borrows `batching`.
class WindowBatchCursor : public StageCursor {
 public:
  Status Read(size_t count, Samples& out, const Context& context) final;
  void Mark(LaneMarks& marks) const final;
  // The batches taken from the window, their digest, and the input's position before the window.
  void Save(Position& position) const final;
  Status Restore(PositionReader& position, const Context& context) final;

 protected:
  WindowBatchCursor(CursorPtr input, const WindowBatching& batching)
      : StageCursor(std::move(input)),
        batching_(batching),
        window_(this->input(), batching.window) {}

  // Queues one round. Each of `batches` that is empty repeats the first, with no valid rows.
  void Release(const Batcher& batcher, std::vector<Samples> batches);

 private:
  struct Group {
    const Batcher* batcher = nullptr;
    Samples rows;
    bool is_filler = false;
  };

  virtual Status Add(Sample sample, SampleLength length, const Context& context) = 0;
  // Releases or drops all that it holds, at a window's end.
  virtual void Flush() = 0;
  // Whether the window is to go on past its limit of bytes.
  virtual bool NeedsMore() const { return false; }

  StatusOr<std::optional<Group>> Next(const Context& context);
  bool HoldsWindow() const { return window_open_ || !ready_.empty(); }
  void OpenWindow();
  uint64_t Room() const;
  Status ReadSome(const Context& context);

  const WindowBatching& batching_;
  std::deque<Group> ready_;
  bool input_ended_ = false;

  // The rest is about the present window.
  bool window_open_ = false;
  WindowExtent extent_;  // Empty until it has closed, in this run or before a change of course.
  WindowReader window_;
  uint64_t taken_ = 0;
  uint64_t digest_ = 0;  // Of the groups taken.
};

}  // namespace headrace
