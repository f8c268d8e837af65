#include "headrace/sources/indexed_mix.h"

#include "headrace/pipeline/mix_order.h"
#include "headrace/sources/joined_inputs.h"

namespace headrace {
namespace {

class IndexedMix final : public JoinedInputs {
 public:
  IndexedMix(SourceSetup& setup, std::vector<uint64_t> keys, std::vector<std::string> labels)
      : JoinedInputs(std::move(setup.inputs), std::move(keys)),
        order_(setup.mix_order),
        labels_(std::move(labels)) {}

 private:
  MixDraw Find(uint64_t index) const override { return order_->At(index); }
  std::string InputLabel(size_t input) const override { return labels_[input] + " of mix"; }

  std::shared_ptr<const MixOrder> order_;
  std::vector<std::string> labels_;
};

}  // namespace

Source BuildIndexedMix(SourceSetup& setup) {
  std::vector<uint64_t> keys;
  std::vector<std::string> labels;
  for (int i = 0; i < setup.source.mix().inputs_size(); ++i) {
    keys.push_back(InputKey(setup.source.mix(), i));
    labels.push_back(InputLabel(setup.source.mix(), i));
  }
  auto source = std::make_shared<IndexedMix>(setup, std::move(keys), std::move(labels));
  return {.describer = source, .indexed = source};
}

}  // namespace headrace
