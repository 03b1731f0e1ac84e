// Each launch ends before the next starts.
#pragma once

inline void start_next_launch() {
}

inline void wait_for_previous_launch() {
}
