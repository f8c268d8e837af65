// The base of the sources that find each of their samples in one of several indexed pipelines.
#pragma once

#include <map>

#include "headrace/pipeline/mix_schedule.h"
#include "headrace/pipeline/mix_tree.h"
#include "headrace/pipeline/registry.h"

namespace headrace {

class JoinedInputs : public Indexed, public Describer {
 public:
  // Each input's key sets its randomness and its samples apart from those of the others.
  JoinedInputs(std::vector<SourceSetup::Input> inputs, std::vector<uint64_t> keys)
      : inputs_(std::move(inputs)), keys_(std::move(keys)) {
    for (const SourceSetup::Input& input : inputs_) has_rows_ &= input.indexed->HasRows();
  }

  StatusOr<Samples> Get(std::vector<Place> places, const Context& context) const final {
    return GetFromInputs(&Indexed::Get, places, context);
  }
  bool HasRows() const final { return has_rows_; }
  StatusOr<RowRefs> GetRows(std::vector<Place> places, const Context& context) const final {
    return GetFromInputs(&Indexed::GetRows, places, context);
  }
  std::string DescribeOrigin(const Origin& origin) const final {
    const uint64_t input = origin.input % inputs_.size();
    Origin inner = origin;
    inner.input /= inputs_.size();
    return absl::StrCat(inputs_[input].describer->DescribeOrigin(inner), " in ", InputLabel(input));
  }

 protected:
  const std::vector<SourceSetup::Input>& inputs() const { return inputs_; }

 private:
  virtual MixDraw Find(uint64_t index) const = 0;
  // For example "input 'web' of mix".
  virtual std::string InputLabel(size_t input) const = 0;

  StatusOr<Provenance> FindInSource(const Origin& origin, const Context& context) const final {
    return FindInInput(inputs_, origin, context);
  }

  // Each input is asked once for all its samples, so that its native stages run in parallel.
  template <typename Items>
  StatusOr<Items> GetFromInputs(StatusOr<Items> (Indexed::*get)(std::vector<Place>, const Context&)
                                    const,
                                std::span<const Place> places, const Context& context) const {
    struct Request {
      std::vector<size_t> rows;
      std::vector<Place> places;
    };
    std::map<size_t, Request> requests;
    for (size_t row = 0; row < places.size(); ++row) {
      const MixDraw draw = Find(places[row].index);
      if (draw.index >= inputs_[draw.input].length) {  // Only beyond kLengthMax.
        return InvalidArgument("the pipeline has no sample ", places[row].index);
      }
      Request& request = requests[draw.input];
      request.rows.push_back(row);
      request.places.push_back({draw.index, places[row].pass});
    }
    Items items(places.size());
    // A part and a shift are meant for a batch stage of the job's own pipeline.
    Context inner = context.WithoutPart();
    inner.shift = {};
    for (auto& [input, request] : requests) {
      inner.seed = MixKey(context.seed, keys_[input]);  // Equal stages must not draw equal numbers.
      StatusOr<Items> read = (*inputs_[input].indexed.*get)(std::move(request.places), inner);
      if (!read.ok()) return WithContext(read.status(), InputLabel(input));
      for (size_t i = 0; i < request.rows.size(); ++i) {
        auto& item = items[request.rows[i]] = std::move((*read)[i]);
        MarkNamedInput(item, keys_[input], input, inputs_.size());
      }
    }
    return items;
  }

  std::vector<SourceSetup::Input> inputs_;
  std::vector<uint64_t> keys_;
  bool has_rows_ = true;
};

}  // namespace headrace
