cores: all
# One format's failure should not stop the others.
keep-going: true
# After a kill, the same command must finish the work. feedrate locks the outdir itself, with a
# lock that ends with the process.
rerun-incomplete: true
nolock: true
# Every setting that matters to a step is in its receipt's name.
rerun-triggers: mtime
scheduler: greedy
# Jobs report their own progress and errors.
quiet: [rules, host, reason]
