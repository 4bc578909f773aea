# Exit codes, process 1, standard streams, logs and termination messages.

- name: exit-137
  spec:
    containers: [{name: main, command: [sh, -c, echo before; exit 137]}]
  expect: {phase: Failed, containers: {main: {reason: Error, exitCode: 137, log: "before\n"}}}

- name: first-fails-second-succeeds
  spec:
    containers:
    - name: a
      command: [sh, -c, touch /w/failing; exit 1]
      volumeMounts: &w [{name: w, mountPath: /w}]
    - name: b
      command: [sh, -c, 'until [ -f /w/failing ]; do sleep 0.3; done; sleep 1; echo fine']
      volumeMounts: *w
    volumes: &work [{name: w, emptyDir: {}}]
  expect: {phase: Failed, containers: {a: {exitCode: 1}, b: {exitCode: 0, log: "fine\n"}}}

- name: no-such-command
  spec:
    containers: [{name: main, command: [/no/such/program]}]
  expect: {phase: Failed, containers: {main: {reason: StartError, exitCode: 128, log: ""}}}

- name: launcher-like-exit-codes-are-the-containers-own
  spec:
    containers:
    - {name: not-found, command: [sh, -c, no-such-program]}
    - {name: code-128, command: [sh, -c, exit 128]}
    - {name: code-255, command: [sh, -c, 'echo "FATAL: my own" >&2; exit 255']}
  expect: {phase: Failed, containers: {code-255: {reason: Error, exitCode: 255}}}

- name: shared-localhost
  spec:
    containers:
    - {name: server, command: [sh, -c, echo pong | nc -l -p 18500]}
    - name: client
      command: [sh, -c, 'until nc 127.0.0.1 18500 2>/dev/null; do sleep 0.3; done']
  expect: {phase: Succeeded, containers: {client: {log: "pong\n"}}}

# The kubelet turns $$ into $, so the shell's $$ is written $$$$.
- name: process-one-ignores-its-own-signals
  spec:
    containers:
    - name: main
      command: [sh, -c, 'echo $$$$ $PPID; kill -TERM $$$$; kill -KILL $$$$; echo alive']
  expect: {phase: Succeeded, containers: {main: {log: "1 0\nalive\n"}}}

- name: process-starts-with-clean-signals-and-descriptors
  spec:
    containers:
    - {name: signals, command: [grep, -E, "^(Umask|SigBlk|SigIgn)", /proc/self/status]}
    - {name: descriptors, command: [ls, "-1", /proc/self/fd]}
  expect: {phase: Succeeded, containers: {descriptors: {log: "0\n1\n2\n3\n"}}}

- name: orphans-go-to-process-one-and-die-with-it
  spec:
    containers:
    - name: main
      command: [sh, -c]
      args:
      - |
        (setsid sh -c 'touch /w/up; exec sleep 600' & echo $! > /w/pid)
        until [ -f /w/up ]; do sleep 0.3; done
        read pid < /w/pid
        grep PPid /proc/$pid/status
        (trap '' TERM HUP; sleep 600; echo late) &
        exit 0
      volumeMounts: *w
    volumes: *work
  expect: {phase: Succeeded, containers: {main: {log: "PPid:\t1\n"}}}

- name: share-process-namespace
  spec:
    shareProcessNamespace: true
    containers:
    - name: target
      command: [sh, -c, 'echo $$$$ > /w/new; mv /w/new /w/pid; exec sleep 612']
      volumeMounts: *w
    - name: main
      command: [sh, -c]
      args:
      - |
        until [ -f /w/pid ]; do sleep 0.3; done
        read pid < /w/pid
        [ $pid != 1 ] && echo not process 1
        until [ "`tr '\0' ' ' < /proc/$pid/cmdline`" = 'sleep 612 ' ]; do sleep 0.3; done
        kill $pid
      volumeMounts: *w
    volumes: *work
  expect: {phase: Failed, containers: {target: {exitCode: 143}, main: {log: "not process 1\n"}}}

- name: memory-limit-kills
  spec:
    containers:
    - name: main
      command: [sh, -c, sleep 1; exec dd if=/dev/zero of=/dev/null bs=400M count=1]
      resources: {limits: {memory: 100Mi}}
  expect: {phase: Failed, containers: {main: {exitCode: 137}}}

- name: stdin-is-empty-unless-kept-open
  spec:
    containers:
    - {name: closed, command: [sh, -c, 'wc -c; [ -t 0 ] || [ -t 1 ] || echo no terminal']}
    - {name: open, stdin: true, command: [sh, -c, '(timeout 2 cat; echo $?) 2>/dev/null']}
  expect: {phase: Succeeded, containers: {open: {log: "143\n"}}}

- name: tty-gives-a-terminal
  spec:
    containers:
    - name: main
      stdin: true
      tty: true
      command: [sh, -c, '[ -t 0 ] && [ -t 1 ] && [ -t 2 ] && echo "$TERM" > /dev/tty; sleep 1']
  expect: {phase: Succeeded, containers: {main: {log: "xterm\n"}}}

- name: log-survives-reopening-stdout
  spec:
    containers:
    - name: out
      command: [sh, -c, echo one; echo two > /dev/stdout; echo three > /proc/self/fd/1; echo four]
    - {name: err, command: [sh, -c, 'echo one >&2; echo two > /dev/stderr; echo three >&2']}
    - {name: closed, command: [sh, -c, 'echo last; exec >&- 2>&-; sleep 1; exit 0']}
  expect: {phase: Succeeded, containers: {out: {log: "one\ntwo\nthree\nfour\n"}}}

- name: log-long-lines-and-bursts
  spec:
    containers:
    - name: long
      command: [sh, -c, 'for n in 16383 16384 16385 70000; do printf "%0${n}d\n" 7; done']
    - {name: burst, command: [seq, "20000"]}
  expect: {phase: Succeeded}

- name: log-line-endings
  spec:
    containers:
    - {name: returns, command: [printf, '10%%\r50%%\rdone\r\nnext\n']}
    - {name: unfinished, command: [sh, -c, 'printf "\n\n  padded  \nhalf"; sleep 1; printf way']}
  expect: {phase: Succeeded, containers: {unfinished: {log: "\n\n  padded  \nhalfway"}}}

- name: log-binary-bytes
  spec:
    containers:
    - {name: main, command: [printf, 'a\000b\377\376\033[1m\303\251\n']}
  expect: {phase: Succeeded}

- name: termination-message
  spec:
    containers:
    - {name: main, command: [sh, -c, printf 'disk was full' > /dev/termination-log; exit 2]}
  expect: {phase: Failed, containers: {main: {exitCode: 2, message: disk was full, log: ""}}}

- name: termination-message-custom-path
  spec:
    containers:
    - name: new-folder
      command: [sh, -c, 'wc -c < /out/put/result; echo "  result é" > /out/put/result']
      terminationMessagePath: /out/put/result
    - name: in-volume
      command: [sh, -c, printf inside > /w/result]
      terminationMessagePath: /w/result
      volumeMounts: *w
    volumes: *work
  expect: {phase: Succeeded, containers: {new-folder: {message: "  result é\n"}}}

- name: termination-message-falls-back-to-logs
  spec:
    containers:
    - name: last-lines
      command: [sh, -c, seq 200; exit 1]
      terminationMessagePolicy: FallbackToLogsOnError
    - name: last-bytes
      command: [sh, -c, 'seq 2000 | tr "\n" " "; echo; exit 1']
      terminationMessagePolicy: FallbackToLogsOnError
    - name: file-wins
      command: [sh, -c, echo log; printf file > /dev/termination-log; exit 1]
      terminationMessagePolicy: FallbackToLogsOnError
    - {name: succeeds, command: [echo, log], terminationMessagePolicy: FallbackToLogsOnError}
    - name: succeeds-with-file
      command: [sh, -c, echo log; printf file > /dev/termination-log]
      terminationMessagePolicy: FallbackToLogsOnError
    - name: short
      command: [sh, -c, echo log; exit 1]
      terminationMessagePolicy: FallbackToLogsOnError
  expect:
    phase: Failed
    containers:
      file-wins: {message: file}
      succeeds: {message: null}
      succeeds-with-file: {message: file}
      short: {message: "log\n"}

# The last 4096 bytes are read, and then each container keeps its share of 12 KiB.
- name: termination-message-is-truncated-twice
  spec:
    initContainers:
    - {name: a, command: [sh, -c, seq 2000 > /dev/termination-log]}
    - {name: b, command: ["true"]}
    containers:
    - {name: c, command: [sh, -c, seq 900 > /dev/termination-log]}
    - {name: d, command: [sh, -c, seq 3 > /dev/termination-log]}
  expect: {phase: Succeeded, containers: {d: {message: "1\n2\n3\n"}}}
