#pragma once

#include <memory>
#include <optional>
#include <string>

#include "cluster/grpc/credentials.h"
#include "grpcpp/grpcpp.h"

namespace tally {

// Credentials, as gRPC takes them, and its refusals, as people do.

// They guard every service of the port, gRPC's own too, before any message is read. gRPC must
// have been started, as by a builder.
std::shared_ptr<grpc::ServerCredentials> ForListening(const Credentials& credentials);

std::shared_ptr<grpc::ChannelCredentials> ForDialling(const Credentials& credentials,
                                                      grpc::ChannelArguments& arguments);
void ShowToken(const Credentials& credentials, grpc::ClientContext& call);

// The cause and the remedy, if a call has failed over credentials, and would again.
std::optional<std::string> WhyRefused(const grpc::Status& status, const Credentials& credentials);

}  // namespace tally
