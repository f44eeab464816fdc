#ifndef STOWAGE_TOOLS_REPORT_PAGE_H_
#define STOWAGE_TOOLS_REPORT_PAGE_H_

#include <string>

#include "stowage/tools/profile.h"
#include "stowage/tools/trace.h"

namespace stowage {

// One HTML page that runs no script and loads nothing. Its size is bounded
// whatever the trace's.
std::string ReportPage(const std::string& title, const Trace& trace,
                       const Profile& profile);

}  // namespace stowage

#endif  // STOWAGE_TOOLS_REPORT_PAGE_H_
