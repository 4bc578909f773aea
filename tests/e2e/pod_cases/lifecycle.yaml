# Init containers, restart policies, sidecars, hooks, grace periods and deadlines.

- name: init-order
  spec:
    initContainers:
    - name: one
      command: [sh, -c, sleep 1; echo one >> /w/log]
      volumeMounts: &w [{name: w, mountPath: /w}]
    - {name: two, command: [sh, -c, echo two >> /w/log], volumeMounts: *w}
    containers: [{name: main, command: [cat, /w/log], volumeMounts: *w}]
    volumes: &work [{name: w, emptyDir: {}}]
  expect: {phase: Succeeded, containers: {main: {log: "one\ntwo\n"}}}

- name: init-fails
  spec:
    initContainers: [{name: prepare, command: [sh, -c, 'echo broken >&2; exit 3']}]
    containers: [{name: main, command: [echo, never]}]
  expect:
    phase: Failed
    containers:
      prepare: {exitCode: 3, log: "broken\n"}
      main: {state: waiting, reason: PodInitializing}

- name: init-still-running-keeps-the-pod-pending
  spec:
    terminationGracePeriodSeconds: 1
    initContainers:
    - {name: finished, command: ["true"]}
    - {name: stuck, command: [sh, -c, echo waiting; exec sleep 3600]}
    - {name: later, command: ["true"]}
    containers: [{name: main, command: [echo, never]}]
  expect: {phase: Pending, containers: {stuck: {state: running, log: "waiting\n"}}}

- name: init-is-retried-alone
  spec:
    restartPolicy: OnFailure
    initContainers:
    - {name: one, command: [sh, -c, echo one >> /w/log], volumeMounts: *w}
    - name: two
      command: [sh, -c, 'echo two >> /w/log; [ -f /w/tried ] || { touch /w/tried; exit 4; }']
      volumeMounts: *w
    containers: [{name: main, command: [cat, /w/log], volumeMounts: *w}]
    volumes: *work
  expect: {phase: Succeeded, containers: {main: {log: "one\ntwo\ntwo\n"}}}

- name: restart-on-failure
  spec:
    restartPolicy: OnFailure
    containers:
    - name: main
      command: [sh, -c, 'if [ -f /w/tried ]; then echo second; else touch /w/tried; exit 1; fi']
      volumeMounts: *w
    volumes: *work
  expect: {phase: Succeeded, containers: {main: {restarts: 1, log: "second\n"}}}

- name: restart-on-failure-leaves-a-success-alone
  spec:
    restartPolicy: OnFailure
    containers:
    - {name: good, command: [sh, -c, echo good >> /w/log], volumeMounts: *w}
    - name: flaky
      command: [sh, -c]
      args:
      - |
        until [ -s /w/log ]; do sleep 0.3; done
        [ -f /w/tried ] || { touch /w/tried; printf first > /dev/termination-log; exit 6; }
        cat /w/log /dev/termination-log
      volumeMounts: *w
    volumes: *work
  expect: {phase: Succeeded, containers: {flaky: {restarts: 1, log: "good\n"}}}

- name: restart-always-restarts-a-success-but-not-init
  spec:
    restartPolicy: Always
    terminationGracePeriodSeconds: 1
    initContainers: [{name: init, command: [sh, -c, echo init >> /w/log], volumeMounts: *w}]
    containers:
    - name: main
      command: [sh, -c, '[ -f /w/ran ] || { touch /w/ran; exit 0; }; cat /w/log; exec sleep 3600']
      volumeMounts: *w
    volumes: *work
  expect: {phase: Running, containers: {main: {restarts: 1, ready: true, log: "init\n"}}}

- name: native-sidecar
  spec:
    initContainers:
    - name: side
      restartPolicy: Always
      command: &until-stopped
        [sh, -c, 'trap "echo stopped; exit 0" TERM; touch /w/up; while :; do sleep 0.3; done']
      volumeMounts: *w
    containers:
    - name: main
      command: &after-sidecar [sh, -c, 'until [ -f /w/up ]; do sleep 0.3; done; echo saw sidecar']
      volumeMounts: *w
    volumes: *work
  expect: {phase: Succeeded, containers: {side: {log: "stopped\n"}, main: {log: "saw sidecar\n"}}}

- name: sidecar-startup-probe-gates-what-follows
  spec:
    initContainers:
    - name: side
      restartPolicy: Always
      command: [sh, -c]
      args:
      - |
        trap 'exit 0' TERM
        sleep 2; echo side >> /w/log
        while :; do sleep 0.3; done
      startupProbe:
        {exec: {command: [test, -s, /w/log]}, periodSeconds: 1, timeoutSeconds: 20,
         failureThreshold: 120}
      volumeMounts: *w
    - {name: init, command: [sh, -c, echo init >> /w/log], volumeMounts: *w}
    containers: [{name: main, command: [cat, /w/log], volumeMounts: *w}]
    volumes: *work
  expect: {phase: Succeeded, containers: {main: {log: "side\ninit\n"}}}

- name: sidecar-restarts-even-under-never
  spec:
    initContainers:
    - name: side
      restartPolicy: Always
      command: [sh, -c]
      args:
      - |
        until [ -f /w/main ]; do sleep 0.3; done
        [ -f /w/ran ] || { touch /w/ran; exit 0; }
        trap 'exit 0' TERM; touch /w/up
        while :; do sleep 0.3; done
      volumeMounts: *w
    containers:
    - name: main
      command: [sh, -c, 'touch /w/main; until [ -f /w/up ]; do sleep 0.3; done']
      volumeMounts: *w
    volumes: *work
  expect: {phase: Succeeded, containers: {side: {state: terminated, restarts: 1}}}

- name: sidecars-stop-in-reverse-order
  spec:
    initContainers:
    - name: first
      restartPolicy: Always
      command: [sh, -c]
      args: ['trap "cat /w/log; exit 0" TERM; touch /w/first; while :; do sleep 0.3; done']
      volumeMounts: *w
    - name: second
      restartPolicy: Always
      command: [sh, -c]
      args:
      - |
        trap 'sleep 2; echo second >> /w/log; exit 0' TERM
        touch /w/second
        while :; do sleep 0.3; done
      volumeMounts: *w
    containers:
    - name: main
      command: [sh, -c]
      args: ['until [ -f /w/first -a -f /w/second ]; do sleep 0.3; done; echo main >> /w/log']
      volumeMounts: *w
    volumes: *work
  expect: {phase: Succeeded, containers: {first: {log: "main\nsecond\n"}}}

- name: sidecar-killed-after-grace-does-not-fail-the-pod
  spec:
    terminationGracePeriodSeconds: 2
    initContainers:
    - name: side
      restartPolicy: Always
      command: [sh, -c, touch /w/up; exec sleep 3600]
      volumeMounts: *w
    containers: [{name: main, command: *after-sidecar, volumeMounts: *w}]
    volumes: *work
  expect: {phase: Succeeded, containers: {side: {reason: Error, exitCode: 137}}}

- name: failing-init-stops-the-sidecar
  spec:
    initContainers:
    - {name: side, restartPolicy: Always, command: *until-stopped, volumeMounts: *w}
    - name: init
      command: [sh, -c, 'until [ -f /w/up ]; do sleep 0.3; done; exit 5']
      volumeMounts: *w
    containers: [{name: main, command: [echo, never]}]
    volumes: *work
  expect: {phase: Failed, containers: {side: {state: terminated, log: "stopped\n"}}}

- name: post-start-holds-back-the-next-container
  spec:
    containers:
    - name: hooked
      command: [sh, -c, 'until [ -f /w/done ]; do sleep 0.3; done; cat /tmp/private']
      workingDir: /w
      env: [{name: WHO, value: hooked}]
      lifecycle:
        postStart:
          exec:
            command: [sh, -c, 'echo unlogged; sleep 2; echo "$WHO $0" | tee /tmp/private > hook',
                      $(WHO)]
      volumeMounts: *w
    - {name: next, command: [sh, -c, cat /w/hook; touch /w/done], volumeMounts: *w}
    volumes: *work
  expect: {phase: Succeeded, containers: {next: {log: "hooked $(WHO)\n"}}}

- name: post-start-failure-stops-the-container
  spec:
    containers:
    - name: main
      command: *until-stopped
      lifecycle:
        postStart: {exec: {command: [sh, -c, 'until [ -f /w/up ]; do sleep 0.3; done; exit 1']}}
        preStop: {exec: {command: [sh, -c, echo pre-stop > /proc/1/fd/1]}}
      volumeMounts: *w
    volumes: *work
  expect: {phase: Succeeded, containers: {main: {log: "pre-stop\nstopped\n"}}}

# The answer's status does not matter to a hook, only that there is one.
- name: http-hooks-accept-any-status
  spec:
    initContainers:
    - name: server
      restartPolicy: Always
      command: [sh, -c]
      args:
      - |
        mkdir -p /w/cgi-bin
        cat > /w/cgi-bin/hook <<'END'
        #!/bin/sh
        echo "$QUERY_STRING ${HTTP_USER_AGENT%/*}" >> /w/log
        printf 'Status: 500 Broken\r\n\r\n'
        END
        chmod +x /w/cgi-bin/hook
        trap 'cat /w/log; exit 0' TERM
        httpd -f -p 18510 -h /w &
        wait
      startupProbe: {tcpSocket: {port: 18510}, periodSeconds: 1, failureThreshold: 120}
      lifecycle: {preStop: {httpGet: {port: 18510, path: "/cgi-bin/hook?stop"}}}
      volumeMounts: *w
    containers:
    - name: hooked
      command: [sh, -c, 'trap "exit 1" TERM; until [ -f /w/next ]; do sleep 0.3; done; sleep 1']
      lifecycle: {postStart: {httpGet: {port: 18510, path: "/cgi-bin/hook?start"}}}
      volumeMounts: *w
    - {name: next, command: [touch, /w/next], volumeMounts: *w}
    volumes: *work
  expect:
    phase: Succeeded
    containers: {server: {log: "start kube-lifecycle\nstop kube-lifecycle\n"}}

- name: pre-stop-runs-before-term-and-may-fail
  spec:
    initContainers:
    - name: side
      restartPolicy: Always
      command: [sh, -c]
      args: ['trap "cat /w/log; exit 0" TERM; touch /w/up; while :; do sleep 0.3; done']
      lifecycle: {preStop: {exec: {command: [sh, -c, sleep 1; echo hook >> /w/log; exit 1]}}}
      volumeMounts: *w
    containers:
    - name: main
      command: *after-sidecar
      lifecycle: {preStop: {exec: {command: [sh, -c, echo not on a natural end >> /w/log]}}}
      volumeMounts: *w
    volumes: *work
  expect: {phase: Succeeded, containers: {side: {log: "hook\n"}}}

- name: pre-stop-sleep-delays-term
  spec:
    initContainers:
    - name: side
      restartPolicy: Always
      command: [sh, -c]
      args:
      - |
        trap '[ $((`date +%s` - `cat /w/ended`)) -ge 4 ] && echo delayed; exit 0' TERM
        touch /w/up
        while :; do sleep 0.3; done
      lifecycle: {preStop: {sleep: {seconds: 5}}}
      volumeMounts: *w
    containers:
    - name: main
      command: [sh, -c, 'until [ -f /w/up ]; do sleep 0.3; done; date +%s > /w/ended']
      volumeMounts: *w
    volumes: *work
  expect: {phase: Succeeded, containers: {side: {log: "delayed\n"}}}

# After a hook that uses up the grace period, the container still gets TERM and two seconds.
- name: pre-stop-that-hangs-is-cut-short
  spec:
    terminationGracePeriodSeconds: 2
    initContainers:
    - name: side
      restartPolicy: Always
      command: [sh, -c, 'trap "exit 7" TERM; touch /w/up; sleep 3600 & wait']
      lifecycle: {preStop: {exec: {command: [sleep, "3600"]}}}
      volumeMounts: *w
    containers: [{name: main, command: *after-sidecar, volumeMounts: *w}]
    volumes: *work
  expect: {phase: Succeeded, containers: {side: {exitCode: 7}}}

- name: term-goes-only-to-process-one
  spec:
    initContainers:
    - name: side
      restartPolicy: Always
      command: [sh, -c]
      args:
      - |
        trap 'sleep 2; echo parent; exit 0' TERM
        (trap 'echo child' TERM; touch /w/up; while :; do sleep 0.3; done) &
        wait
      volumeMounts: *w
    containers: [{name: main, command: *after-sidecar, volumeMounts: *w}]
    volumes: *work
  expect: {phase: Succeeded, containers: {side: {log: "parent\n"}}}

- name: deadline-fails-the-pod-despite-a-clean-exit
  spec:
    activeDeadlineSeconds: 18
    restartPolicy: Always
    containers: [{name: main, command: *until-stopped, volumeMounts: *w}]
    volumes: *work
  expect: {phase: Failed, containers: {main: {exitCode: 0, log: "stopped\n"}}}

- name: deadline-ends-a-pod-that-never-started
  spec:
    activeDeadlineSeconds: 5
    containers:
    - {name: main, command: [echo, never], envFrom: [{secretRef: {name: deadline-absent}}]}
  expect: {phase: Failed, containers: {main: {reason: ContainerStatusUnknown, exitCode: 137}}}

- name: restart-always-outlasts-a-back-off
  spec:
    restartPolicy: Always
    terminationGracePeriodSeconds: 1
    containers:
    - name: main
      command: [sh, -c]
      args: ['echo >> /w/runs; n=`wc -l < /w/runs`; [ $n = 3 ] && exec sleep 3600; exit $((2 - n))']
      volumeMounts: *w
    volumes: *work
  expect: {phase: Running, containers: {main: {restarts: 2, ready: true, last: {exitCode: 0}}}}

- name: init-in-back-off-holds-back-the-rest
  spec:
    restartPolicy: Always
    terminationGracePeriodSeconds: 1
    initContainers:
    - name: failing
      command: [sh, -c, 'echo >> /w/runs; [ `wc -l < /w/runs` = 3 ] && exec sleep 3600; exit 1']
      volumeMounts: *w
    - {name: next, command: [echo, never]}
    containers: [{name: main, command: [echo, never]}]
    volumes: *work
  expect:
    phase: Pending
    containers:
      failing: {state: running, restarts: 2, last: {exitCode: 1}}
      next: &held {reason: PodInitializing}
      main: *held
