# From Meson's logs: the output of each program that failed, why cases were skipped, and the totals.
def lines: ((.stdout // "") + "\n" + (.stderr // "")) | gsub("\u001b\\[[0-9;]*m"; "") | split("\n")[];
# Criterion calls a case that belongs to another suite disabled, which is no skip.
def cases($mark): [lines | select(startswith("[" + $mark + "]") and (endswith("Test is disabled") | not))];
def failed: .result | IN("OK", "SKIP") | not;

# A Criterion program counts by its cases, and any other as one.
def counts:
    {passed: (cases("PASS") | length), failed: (cases("FAIL") | length), skipped: (cases("SKIP") | length)}
    as $cases
    | if failed then $cases | .failed = ([.failed, 1] | max)
      elif ($cases | add) > 0 then $cases | .failed = 0
      elif .result == "OK" then $cases | .passed = 1
      else $cases | .skipped = 1
      end;

(.[] | select(failed) | "\n=== \(.name): \(.result)",
    ([lines | select(test("^\\[(RUN |PASS|====)\\]|^$") | not)][-200:][])),
([.[] | cases("SKIP")[]] | unique[]),
(map(counts) | "\(map(.passed) | add) passed, \(map(.failed) | add) failed, \(map(.skipped) | add) skipped")
