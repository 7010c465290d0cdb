<?xml version="1.0" encoding="utf-8"?>
<testsuites tests="8" failures="1" errors="0" name="benchclient">
  <testsuite tests="4" failures="0" errors="0" skipped="0" name="met">
    <testcase classname="met" name="requests" time="0.066">
      <system-out>2 of 2 requests succeeded.</system-out>
    </testcase>
    <testcase classname="met" name="e2e_p50&lt;1h" time="0.000">
      <system-out>End-to-end p50 was 65.8 ms; the limit is 3,600,000 ms.</system-out>
    </testcase>
    <testcase classname="met" name="run valid" time="0.000">
      <system-out />
    </testcase>
    <testcase classname="met" name="client trusted" time="0.000">
      <system-out />
    </testcase>
  </testsuite>
  <testsuite tests="4" failures="1" errors="0" skipped="0" name="missed">
    <testcase classname="missed" name="requests" time="0.067">
      <system-out>2 of 2 requests succeeded.</system-out>
    </testcase>
    <testcase classname="missed" name="e2e_p50&lt;1ms" time="0.000">
      <failure message="End-to-end p50 was 66.0 ms; the limit is 1 ms." />
      <system-out>End-to-end p50 was 66.0 ms; the limit is 1 ms.</system-out>
    </testcase>
    <testcase classname="missed" name="run valid" time="0.000">
      <system-out />
    </testcase>
    <testcase classname="missed" name="client trusted" time="0.000">
      <system-out />
    </testcase>
  </testsuite>
</testsuites>
