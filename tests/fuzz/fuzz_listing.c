/* The compiler's log and PTX. */
#include <string.h>

#include "compile/listing.h"
#include "support.h"

void fuzz_one(const char *input, size_t length, Arena *arena) {
    (void)length;
    Kernel kernel = {.lowered_name = "k"};
    listing_read_resources(input, &kernel);
    REQUIRE(kernel.registers >= 0 && kernel.spill_bytes >= 0 && kernel.static_shared_bytes >= 0);
    REQUIRE(!listing_read_parameters(input, arena, &kernel) || strstr(input, ".entry k("));
    REQUIRE(strlen(listing_warnings(input, arena)) < 1000 && strlen(listing_errors(input, arena)) < 1000);
}
