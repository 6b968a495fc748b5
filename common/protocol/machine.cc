#include "common/protocol/machine.h"

#include "absl/functional/overload.h"

namespace tally {

LinkId Outbox::Dial(Peer peer) {
  const LinkId link(-++dialled_);
  actions_.emplace_back(tally::Dial{link, std::move(peer)});
  return link;
}

proto::Header& Outbox::Send(LinkId link, Payload data) {
  Action& action = actions_.emplace_back(tally::Send{link, {.data = std::move(data)}});
  return std::get<tally::Send>(action).message.header;
}

void Outbox::SendEnd(LinkId link, const absl::Status& status) {
  proto::End& end = *Send(link).mutable_end();
  end.set_code(status.raw_code());
  end.set_message(status.message());
}

void Outbox::WhenSent(LinkId link, std::function<void()> then) {
  actions_.emplace_back(tally::WhenSent{link, std::move(then)});
}

void Outbox::Close(LinkId link) { actions_.emplace_back(tally::Close{link}); }

void Outbox::WakeAt(absl::Time time) { actions_.emplace_back(tally::WakeAt{time}); }

void Outbox::Log(std::string line) { actions_.emplace_back(tally::Log{std::move(line)}); }

void Outbox::Finish(absl::Status status) {
  if (!std::exchange(finished_, true)) actions_.emplace_back(tally::Finish{std::move(status)});
}

std::vector<Action> Machine::Handle(Event event, absl::Time now) {
  if (out_.finished_) return {};
  out_.now_ = now;
  std::visit(absl::Overload{
                 [&](Started) { OnStarted(); },
                 [&](Tick) { OnTick(); },
                 [&](Interrupted) { OnInterrupted(); },
                 [&](LinkUp up) { OnLinkUp(up.link); },
                 [&](const LinkDown& down) { OnLinkDown(down.link, down.reason); },
                 [&](Received& received) {
                   const absl::Status status =
                       OnMessage(received.link, std::move(received.message));
                   if (!status.ok()) OnBadMessage(received.link, status);
                 },
                 [&](TaskDone& done) { std::move(done.continuation)(); },
             },
             event);
  if (!out_.finished_) Advance();
  return std::exchange(out_.actions_, {});
}

}  // namespace tally
