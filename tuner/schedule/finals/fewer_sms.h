/* A plan that changes with the multiprocessor count is validated as the script would give it to smaller cards. If it
 * passes, its "fewer_sms_key" lets exports follow the count. If not, it stays right for the card that it was tuned on.
 */
#ifndef TUNEFORK_SCHEDULE_FINALS_FEWER_SMS_H
#define TUNEFORK_SCHEDULE_FINALS_FEWER_SMS_H

#include "schedule/finals/contest.h"

/* Of a contest that has run. `dimension` is the one in which the contestant serves a range, or NULL. */
bool fewer_sms_validate(Contest *contest, Contestant *contestant, const char *dimension, Error *error);
/* The winner and the general variant. */
bool fewer_sms_validate_finalists(Contest *contest, Error *error);

#endif
