<?xml version="1.0" encoding="utf-8"?>
<testsuites tests="6" failures="0" errors="0" name="benchclient">
  <testsuite tests="6" failures="0" errors="0" skipped="5" name="127.0.0.1:38497 vs 127.0.0.1:34759">
    <testcase classname="127.0.0.1:38497 vs 127.0.0.1:34759" name="ttft_p50" time="0.000">
      <skipped message="inconclusive: 5.75 ms to 6.04 ms, +5.0% (95% interval -, threshold 5%); about 20 requests a side should settle it" />
      <system-out>inconclusive: 5.75 ms to 6.04 ms, +5.0% (95% interval -, threshold 5%); about 20 requests a side should settle it</system-out>
    </testcase>
    <testcase classname="127.0.0.1:38497 vs 127.0.0.1:34759" name="ttft_p90" time="0.000">
      <skipped message="inconclusive: 5.96 ms to 6.27 ms, +5.1% (95% interval -, threshold 5%); about 30 requests a side should settle it" />
      <system-out>inconclusive: 5.96 ms to 6.27 ms, +5.1% (95% interval -, threshold 5%); about 30 requests a side should settle it</system-out>
    </testcase>
    <testcase classname="127.0.0.1:38497 vs 127.0.0.1:34759" name="tpot_p50" time="0.000">
      <skipped message="inconclusive: 20.1 ms to 0.96 ms, -95.2% (95% interval -, threshold 5%); about 20 requests a side should settle it" />
      <system-out>inconclusive: 20.1 ms to 0.96 ms, -95.2% (95% interval -, threshold 5%); about 20 requests a side should settle it</system-out>
    </testcase>
    <testcase classname="127.0.0.1:38497 vs 127.0.0.1:34759" name="e2e_p90" time="0.000">
      <skipped message="inconclusive: 66.2 ms to 8.96 ms, -86.5% (95% interval -, threshold 5%); about 30 requests a side should settle it" />
      <system-out>inconclusive: 66.2 ms to 8.96 ms, -86.5% (95% interval -, threshold 5%); about 30 requests a side should settle it</system-out>
    </testcase>
    <testcase classname="127.0.0.1:38497 vs 127.0.0.1:34759" name="output_tokens_per_s" time="0.000">
      <skipped message="inconclusive: 120.6 to 804.1, +566.8% (95% interval -, threshold 5%); about 20 requests a side should settle it" />
      <system-out>inconclusive: 120.6 to 804.1, +566.8% (95% interval -, threshold 5%); about 20 requests a side should settle it</system-out>
    </testcase>
    <testcase classname="127.0.0.1:38497 vs 127.0.0.1:34759" name="error_rate" time="0.000">
      <system-out>same: 0.0% to 0.0%, +0.0 pt (95% interval -65.8 to +65.8 pt, threshold 0.1 pt)</system-out>
    </testcase>
  </testsuite>
</testsuites>
