// The report's two drawings, as inline SVG with a legend. Their size is bounded
// whatever the profile's. report_page.cc has the styles.

#ifndef STOWAGE_TOOLS_REPORT_CHARTS_H_
#define STOWAGE_TOOLS_REPORT_CHARTS_H_

#include <string>

#include "stowage/runtime/tracking/snapshot.h"
#include "stowage/tools/profile.h"

namespace stowage {

// Live against held bytes, over the requests.
std::string TimelineChart(const Profile& profile);

// The held pages in order of address, wrapped into rows. Buffers are coloured
// by label or, if none has one, by stream.
std::string AddressMap(const Snapshot& snapshot);

}  // namespace stowage

#endif  // STOWAGE_TOOLS_REPORT_CHARTS_H_
