/* When the reaper runs. It is the thread that ends loans while the program makes no call, and it
 * sleeps while there are none. */
#ifndef LOANS_REAPER_HPP
#define LOANS_REAPER_HPP

namespace loans
{

/* Says that there is something new to sweep. No system call unless the reaper is asleep. */
void reaper_wake();
/* For the reaper, before each sweep. `busy` says whether the last one left anything to watch. */
void reaper_pause(bool busy);

} // namespace loans

#endif
