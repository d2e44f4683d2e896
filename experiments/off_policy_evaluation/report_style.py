"""The report's style sheet. It loads nothing, and has a dark and a phone layout."""

STYLE = """
:root {
  color-scheme: light dark;
  --page: #f5f6f8; --card: #fff; --ink: #1b2330; --muted: #5a6577; --line: #dfe3ea;
  --better: #17754a; --worse: #b93232; --unclear: #5a6577; --unsupported: #99600a;
}
@media screen and (prefers-color-scheme: dark) {
  :root {
    --page: #12161d; --card: #1b212b; --ink: #e8ecf2; --muted: #a0abbc; --line: #333c4b;
    --better: #56c98f; --worse: #f58585; --unclear: #a0abbc; --unsupported: #e8b354;
  }
}
* { box-sizing: border-box; print-color-adjust: exact; }
body {
  margin: 0; background: var(--page); color: var(--ink); overflow-wrap: anywhere;
  font: 16px/1.5 system-ui, -apple-system, "Segoe UI", Roboto, Arial, sans-serif;
  font-variant-numeric: tabular-nums;
}
main { max-width: 56rem; margin: 0 auto; padding: 2rem 1rem; }
section {
  background: var(--card); border: 1px solid var(--line); border-radius: 10px;
  padding: 1.5rem; margin: 1rem 0;
}
h1 { font-size: 2rem; line-height: 1.2; margin: .2rem 0 .6rem; color: var(--tone); }
h2 { font-size: 1.2rem; margin: 0 0 .3rem; }
h3 { font-size: 1rem; margin: 1.4rem 0 .3rem; }
p { margin: .3rem 0; }
small, .note, footer, th { color: var(--muted); font-size: .875rem; font-weight: 400; }
small { display: block; }
.better { --tone: var(--better); } .worse { --tone: var(--worse); }
.unclear { --tone: var(--unclear); } .unsupported { --tone: var(--unsupported); }
.verdict { border-top: 6px solid var(--tone); }
.reason { font-size: 1.1rem; }
.tiles {
  display: grid; grid-template-columns: repeat(auto-fit, minmax(11rem, 1fr)); gap: 1rem;
  margin-top: 1.2rem; padding-top: 1.2rem; border-top: 1px solid var(--line);
}
.tiles b { display: block; font-size: 1.6rem; line-height: 1.3; }
.alert { color: var(--unsupported); font-weight: 600; }
.lift {
  display: grid; grid-template-columns: 14rem 1fr 10.5rem; gap: 0 1rem;
  align-items: center; border-top: 1px solid var(--line);
}
.lift > :first-child { padding: .6rem 0; }
.lift > :last-child { text-align: right; }
.lift b { color: var(--tone); }
.plot { position: relative; align-self: stretch; min-height: 1.8rem; }
.plot i { position: absolute; top: 50%; transform: translateY(-50%); }
.plot .zero { height: 100%; border-left: 1px dashed var(--muted); }
.plot .range { height: 8px; border-radius: 4px; background: var(--tone); opacity: .4; }
.plot .point {
  width: 14px; height: 14px; margin-left: -7px; border-radius: 50%;
  background: var(--tone);
}
.legend { display: flex; flex-wrap: wrap; gap: .2rem 1.1rem; margin: .8rem 0; }
.legend i {
  display: inline-block; width: .8em; height: .8em; margin-right: .4em;
  border-radius: 2px;
}
.segment {
  display: grid; grid-template-columns: 14rem 1fr; gap: 0 1rem; align-items: center;
  padding: .45rem 0; border-top: 1px solid var(--line);
}
.pair { display: grid; grid-template-columns: 3rem 1fr; gap: 3px; align-items: center; }
.bar { display: flex; height: 1.5rem; border-radius: 3px; overflow: hidden; gap: 1px; }
.bar span {
  color: #fff; font-size: .75rem; line-height: 1.5rem; text-align: center;
  white-space: nowrap; overflow: hidden;
}
.bar.logs { height: 1rem; } .bar.logs span { line-height: 1rem; font-size: .7rem; }
.c0 { background: #2563b0; } .c1 { background: #b85c12; } .c2 { background: #16807a; }
.c3 { background: #8a4fb0; } .c4 { background: #b03a68; } .c5 { background: #66751a; }
.c6 { background: #687283; }
table { width: 100%; border-collapse: collapse; margin-top: .8rem; }
th, td { padding: .45rem 0 .45rem .8rem; text-align: right; overflow-wrap: normal; }
td { border-top: 1px solid var(--line); }
tr > :first-child {
  text-align: left; padding-left: 0; overflow-wrap: anywhere; min-width: 4.6rem;
}
.state { color: var(--tone); font-weight: 600; }
.check {
  display: grid; grid-template-columns: 6.5rem 1fr; padding: .6rem 0;
  border-top: 1px solid var(--line);
}
.lift, .segment, .check, tr { break-inside: avoid; }
@media (max-width: 42rem) {
  main { padding: .6rem; } section { padding: 1rem; } h1 { font-size: 1.6rem; }
  .lift { grid-template-columns: 1fr auto; }
  .plot { grid-row: 2; grid-column: 1 / 3; margin-bottom: .5rem; }
  .segment, .check { grid-template-columns: 1fr; }
  .segment > :first-child small { float: right; }
  table { font-size: .8rem; } th, td small { font-size: .7rem; }
  th, td { padding-left: .35rem; }
}
@media print { body { background: none; } main { padding: 0; } }
"""
