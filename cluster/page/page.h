#pragma once

#include <string>

#include "common/base/files.h"
#include "proto/status.pb.h"

namespace tally {

// The job's page, as one file that needs no other. A live one asks for status.json every second.
std::string PageHtml(const Path& folder, const proto::JobStatus& status, bool is_live);

}  // namespace tally
