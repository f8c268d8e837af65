#include "headrace/service/worker/fetch_handler.h"

namespace headrace::service {

FetchHandler::~FetchHandler() {
  while (!readers_.empty()) Withdraw(readers_.begin()->first);
}

Status FetchHandler::Fetch(LinkId link, v1::Fetch fetch) {
  if (fetch.wanted().indices_size() != fetch.wanted().tickets_size()) {
    return InvalidArgument("a ticket is missing");
  }
  if (fetch.wanted().tickets().empty()) return {};
  const std::stop_token stop = readers_[link].get_token();
  if (context_.shares && !fetch.trace() && !fetch.has_part()) {
    FetchShared(link, std::move(fetch));
    return {};
  }
  context_.Run([&worker = context_.worker, link, fetch = std::move(fetch), runner = context_.runner,
                stop, yield = context_.MakeYield()] {
    if (stop.stop_requested()) return;
    const std::shared_ptr<Allocator> output = worker.loop.AllocatorOf(link);
    v1::Trace request;
    request.set_ticket(fetch.wanted().tickets(0));
    Packet answer;
    worker.tracer.Run(
        std::vector(fetch.trace() ? 1 : 0, link), request,
        {.stop = stop, .output = output.get(), .yield = fetch.has_part() ? yield : nullptr},
        [&](const Task& task) { answer = runner->Answer(fetch, task); });
    if (!stop.stop_requested()) worker.loop.Send(link, answer);
  });
  return {};
}

void FetchHandler::Withdraw(LinkId link) {
  if (auto reader = readers_.extract(link)) reader.mapped().request_stop();
  if (!readers_.empty()) return;
  std::exchange(stop_shared_, {}).request_stop();
  under_way_.clear();
}

BatchCache::Key FetchHandler::KeyOf(const v1::Fetch& fetch, uint64_t index) const {
  const uint64_t variant =
      fetch.shift_samples() == 0 ? 0 : MixKey(fetch.shift_pass(), fetch.shift_samples());
  return {context_.number, {fetch.epoch(), 0, variant}, index};
}

void FetchHandler::FetchShared(LinkId link, v1::Fetch fetch) {
  const v1::Wanted wanted = std::exchange(*fetch.mutable_wanted(), {});
  Packet is_cached;
  for (int i = 0; i < wanted.indices_size(); ++i) {
    const BatchCache::Key key = KeyOf(fetch, wanted.indices(i));
    if (const BatchCache::Entry* entry = context_.cache->Find(key); entry && *entry) {
      AddBatch(is_cached, wanted.tickets(i), **entry);
      continue;
    }
    std::vector<Waiter>& waiters = under_way_[key];
    waiters.push_back({link, wanted.tickets(i)});
    if (waiters.size() > 1) continue;
    fetch.mutable_wanted()->add_indices(key.index);
    fetch.mutable_wanted()->add_tickets(key.index);
  }
  if (!is_cached.elements.empty()) context_.worker.loop.Send(link, is_cached);
  if (fetch.wanted().indices().empty()) return;
  // The handler exists until `stop` is requested.
  context_.Run([this, &loop = context_.worker.loop, fetch = std::move(fetch),
                runner = context_.runner, stop = stop_shared_.get_token()] {
    loop.Post([this, fetch, stop, answer = runner->Answer(fetch, {stop})]() mutable {
      if (!stop.stop_requested()) OnShared(fetch, std::move(answer));
    });
  });
}

void FetchHandler::OnShared(const v1::Fetch& fetch, Packet answer) {
  const v1::Batches& batches = answer.header.batches();
  const auto count = static_cast<int>(answer.elements.size());
  std::vector<Flaws> flaws = FlawsOf(batches, count);
  std::map<LinkId, Packet> replies;
  for (int i = 0; i < batches.tickets_size(); ++i) {
    const BatchCache::Key key = KeyOf(fetch, batches.tickets(i));
    const std::vector<Waiter> waiters = std::move(under_way_.extract(key).mapped());
    if (i >= count) {
      for (const auto& [link, ticket] : waiters) {
        replies[link].header.mutable_batches()->add_tickets(ticket);
        *replies[link].header.mutable_batches()->mutable_fault() = batches.fault();
      }
      continue;
    }
    LaneResult::Batch batch{
        .output = {std::move(answer.elements[i]), batches.valid_rows(i), std::move(flaws[i])},
        .compute_ns = batches.compute_ns() / count};
    for (const auto& [link, ticket] : waiters) AddBatch(replies[link], ticket, batch);
    context_.cache->Add(key, std::move(batch));
  }
  for (uint64_t index : batches.declined()) {
    const std::vector<Waiter> waiters = std::move(under_way_.extract(KeyOf(fetch, index)).mapped());
    for (const auto& [link, ticket] : waiters) {
      replies[link].header.mutable_batches()->add_declined(ticket);
      replies[link].header.mutable_batches()->set_declined_bytes(batches.declined_bytes());
    }
  }
  for (const auto& [link, reply] : replies) context_.worker.loop.Send(link, reply);
}

}  // namespace headrace::service
