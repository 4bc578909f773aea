# Startup, liveness and readiness probes, and readiness gates.

- name: liveness-kills
  spec:
    containers:
    - name: main
      command: &until-stopped
        [sh, -c, 'trap "exit 9" TERM; touch /w/up; while :; do sleep 0.3; done']
      livenessProbe: &fails-once-up
        exec: {command: [test, "!", -f, /w/up]}
        initialDelaySeconds: 1
        periodSeconds: 1
        timeoutSeconds: 20
        failureThreshold: 1
      volumeMounts: &w [{name: w, mountPath: /w}]
    volumes: &work [{name: w, emptyDir: {}}]
  expect: {phase: Failed, containers: {main: {reason: Error, exitCode: 9, log: ""}}}

- name: liveness-restarts-despite-a-clean-exit
  spec:
    restartPolicy: OnFailure
    containers:
    - name: main
      command: [sh, -c]
      args:
      - |
        [ -f /w/ran ] && { echo second; exit 0; }
        trap 'rm /w/up; exit 0' TERM
        touch /w/ran /w/up
        while :; do sleep 0.3; done
      livenessProbe: *fails-once-up
      volumeMounts: *w
    volumes: *work
  expect: {phase: Succeeded, containers: {main: {restarts: 1, log: "second\n"}}}

- name: liveness-has-its-own-grace-period
  spec:
    terminationGracePeriodSeconds: 600
    containers:
    - name: main
      command: [sh, -c, touch /w/up; exec sleep 3600]
      livenessProbe: {<<: *fails-once-up, terminationGracePeriodSeconds: 1}
      volumeMounts: *w
    # With no other container left, a kubelet stops the whole pod, in the pod's grace period.
    - {name: other, command: [sleep, "3600"]}
    volumes: *work
  expect: {phase: Running, containers: {main: {reason: Error, exitCode: 137}}}

# Runs 1 and 2 fail, run 3 resets the count, and runs 4 to 6 reach the threshold.
- name: liveness-counts-consecutive-failures
  spec:
    containers:
    - name: main
      command: [sh, -c]
      args: ['trap "wc -l < /w/runs; exit 9" TERM; touch /w/up; while :; do sleep 0.3; done']
      livenessProbe:
        exec:
          command: [sh, -c, '[ -f /w/up ] || exit 0; echo >> /w/runs; [ `wc -l < /w/runs` = 3 ]']
        periodSeconds: 1
        timeoutSeconds: 20
        failureThreshold: 3
      volumeMounts: *w
    volumes: *work
  expect: {phase: Failed, containers: {main: {log: "6\n"}}}

- name: exec-probe-times-out
  spec:
    containers:
    - name: main
      command: *until-stopped
      startupProbe: &once-up
        exec: {command: [test, -f, /w/up]}
        periodSeconds: 1
        timeoutSeconds: 20
        failureThreshold: 120
      livenessProbe:
        {exec: {command: [sleep, "3600"]}, periodSeconds: 1, timeoutSeconds: 1, failureThreshold: 1}
      volumeMounts: *w
    volumes: *work
  expect: {phase: Failed, containers: {main: {exitCode: 9}}}

# A probe's $(VAR) sees only literal values, unexpanded, while its environment is complete.
- name: exec-probe-runs-in-the-containers-context
  spec:
    containers:
    - name: main
      command: [sh, -c, 'echo private > /tmp/own; until [ -f seen ]; do sleep 0.3; done; cat seen']
      workingDir: /w
      env:
      - {name: A, value: x}
      - {name: B, value: $(A)y}
      - {name: C, valueFrom: {fieldRef: {fieldPath: spec.serviceAccountName}}}
      readinessProbe:
        exec:
          command:
          - sh
          - -c
          - 'echo unlogged; read own < /tmp/own && echo "$own $B $C $*" > new && mv new seen'
          - sh
          - <$(A)|$(B)|$(C)|$(D)>
        periodSeconds: 1
        timeoutSeconds: 20
      volumeMounts: *w
    volumes: *work
  expect: {phase: Succeeded, containers: {main: {log: "private xy default <x|$(A)y||$(D)>\n"}}}

- name: startup-probe-failure-kills
  spec:
    containers:
    - name: main
      command: *until-stopped
      startupProbe:
        exec: {command: [sh, -c, 'until [ -f /w/up ]; do sleep 0.3; done; exit 1']}
        periodSeconds: 1
        timeoutSeconds: 20
        failureThreshold: 2
      volumeMounts: *w
    volumes: *work
  expect: {phase: Failed, containers: {main: {exitCode: 9}}}

- name: startup-probe-holds-back-the-other-probes
  spec:
    terminationGracePeriodSeconds: 1
    containers:
    - name: main
      command: [sh, -c]
      args: ['until grep -qs xxx /w/runs; do sleep 0.3; done; echo probed; exec sleep 3600']
      startupProbe: &fails-and-counts
        exec: {command: [sh, -c, printf x >> /w/runs; exit 1]}
        periodSeconds: 2
        timeoutSeconds: 20
        failureThreshold: 10000
      livenessProbe: {exec: {command: ["false"]}, periodSeconds: 1, failureThreshold: 1}
      readinessProbe: {exec: {command: ["true"]}, periodSeconds: 1, timeoutSeconds: 20}
      volumeMounts: *w
    volumes: *work
  expect: {phase: Running, containers: {main: {state: running, ready: false, log: "probed\n"}}}

- name: probes-that-must-not-run-do-not
  spec:
    containers:
    - name: main
      command: [sh, -c, 'until grep -qs rrr /w/ready; do sleep 0.3; done; cat /w/runs']
      startupProbe:
        {exec: {command: [sh, -c, echo startup >> /w/runs]}, periodSeconds: 1, timeoutSeconds: 20}
      livenessProbe:
        exec: {command: [sh, -c, echo liveness >> /w/runs]}
        initialDelaySeconds: 3600
        periodSeconds: 1
      readinessProbe:
        {exec: {command: [sh, -c, printf r >> /w/ready]}, periodSeconds: 1, timeoutSeconds: 20}
      volumeMounts: *w
    volumes: *work
  expect: {phase: Succeeded, containers: {main: {log: "startup\n"}}}

# The probe passes every other time, so never twice in a row.
- name: readiness-needs-consecutive-successes
  spec:
    terminationGracePeriodSeconds: 1
    containers:
    - name: main
      command: [sh, -c]
      args: ['until grep -qs xxxxx /w/runs; do sleep 0.3; done; echo probed; exec sleep 3600']
      readinessProbe:
        <<: *fails-and-counts
        exec: {command: [sh, -c, 'printf x >> /w/runs; exit $((`wc -c < /w/runs` % 2))']}
        successThreshold: 2
      volumeMounts: *w
    volumes: *work
  expect: {phase: Running, containers: {main: {ready: false, log: "probed\n"}}}

- name: sidecar-losing-readiness-makes-the-pod-unready
  spec:
    terminationGracePeriodSeconds: 1
    initContainers:
    - name: side
      restartPolicy: Always
      command: [sh, -c]
      args: ['until grep -qs xxxxx /w/runs; do sleep 0.3; done; echo probed; exec sleep 3600']
      readinessProbe:
        <<: *fails-and-counts
        exec: {command: [sh, -c, 'printf x >> /w/runs; [ `wc -c < /w/runs` -le 2 ]']}
        failureThreshold: 1
      volumeMounts: *w
    containers: [{name: main, command: [sleep, "3600"]}]
    volumes: *work
  expect: {phase: Running, containers: {side: {ready: false, log: "probed\n"}, main: {ready: true}}}

- name: readiness-gate-keeps-the-pod-unready
  spec:
    terminationGracePeriodSeconds: 1
    readinessGates: [{conditionType: example.com/approved}]
    containers: [{name: main, command: [sleep, "3600"]}]
  expect: {phase: Running, containers: {main: {ready: true}}}

- name: network-probes-pass-on-named-ports
  spec:
    terminationGracePeriodSeconds: 1
    containers:
    - name: main
      command: [httpd, -f, -p, "18520", -h, /etc]
      ports: [{name: unused, containerPort: 18521}, {name: web, containerPort: 18520}]
      startupProbe: {httpGet: {port: web, path: passwd}, periodSeconds: 1, failureThreshold: 120}
      livenessProbe: {tcpSocket: {port: web}, periodSeconds: 2, timeoutSeconds: 20}
      readinessProbe: {tcpSocket: {port: web}, periodSeconds: 2, timeoutSeconds: 20}
  expect: {phase: Running, containers: {main: {ready: true}}}

- name: http-probe-sends-its-headers
  spec:
    containers:
    - name: main
      command: [sh, -c]
      args:
      - |
        mkdir /w/cgi-bin
        cat > /w/cgi-bin/probe <<'END'
        #!/bin/sh
        echo "$QUERY_STRING ${HTTP_USER_AGENT%/*} $HTTP_ACCEPT $HTTP_HOST $HTTP_X_NOTE" > /w/new
        mv /w/new /w/seen
        printf 'Status: 200 OK\r\n\r\n'
        END
        chmod +x /w/cgi-bin/probe
        httpd -f -p 18522 -h /w &
        until [ -f /w/seen ]; do sleep 0.3; done
        cat /w/seen
      readinessProbe:
        httpGet:
          port: 18522
          path: /cgi-bin/probe?a=1&b=%20
          httpHeaders: [{name: host, value: app.test}, {name: X-Note, value: two words}]
        periodSeconds: 1
        timeoutSeconds: 20
      volumeMounts: *w
    volumes: *work
  expect:
    phase: Succeeded
    containers: {main: {log: "a=1&b=%20 kube-probe */* app.test two words\n"}}

# The startup probe passes, as a redirect to another host name is not followed.
# The liveness probe follows its redirect, and fails on the 500 that it finds there.
- name: http-probe-follows-only-local-redirects
  spec:
    containers:
    - name: main
      command: [sh, -c]
      args:
      - |
        mkdir /w/cgi-bin
        cat > /w/cgi-bin/p <<'END'
        #!/bin/sh
        echo $QUERY_STRING >> /w/log
        case $QUERY_STRING in
          away) printf 'Status: 302 Found\r\nLocation: http://localhost:18523/cgi-bin/p?x\r\n\r\n';;
          here) printf 'Status: 302 Found\r\nLocation: /cgi-bin/p?broken\r\n\r\n';;
          *) printf 'Status: 500 Broken\r\n\r\n';;
        esac
        END
        chmod +x /w/cgi-bin/p
        trap 'cat /w/log; exit 9' TERM
        httpd -f -p 18523 -h /w &
        wait
      startupProbe:
        httpGet: {port: 18523, path: "/cgi-bin/p?away"}
        periodSeconds: 1
        timeoutSeconds: 20
        failureThreshold: 120
      livenessProbe:
        httpGet: {port: 18523, path: "/cgi-bin/p?here"}
        periodSeconds: 1
        timeoutSeconds: 20
        failureThreshold: 1
      volumeMounts: *w
    volumes: *work
  expect: {phase: Failed, containers: {main: {log: "away\nhere\nbroken\n"}}}

- name: network-probes-fail-on-closed-ports
  spec:
    containers:
    - name: tcp
      command: *until-stopped
      startupProbe: *once-up
      livenessProbe: {tcpSocket: {port: 18524}, periodSeconds: 1, failureThreshold: 1}
      volumeMounts: *w
    - name: grpc
      command: *until-stopped
      startupProbe: *once-up
      livenessProbe: {grpc: {port: 18525}, periodSeconds: 1, failureThreshold: 1}
      volumeMounts: [{name: other, mountPath: /w}]
    volumes: [{name: w, emptyDir: {}}, {name: other, emptyDir: {}}]
  expect: {phase: Failed, containers: {tcp: {exitCode: 9}, grpc: {exitCode: 9}}}

- name: container-is-ready-again-after-a-liveness-kill-and-a-clean-exit
  spec:
    restartPolicy: OnFailure
    containers:
    - name: main
      command: [sh, -c]
      args: ['trap "touch /w/killed; exit 0" TERM; touch /w/up; sleep 3600 & wait']
      livenessProbe:
        exec: {command: [sh, -c, '[ ! -f /w/up ] || [ -f /w/killed ]']}
        periodSeconds: 1
        timeoutSeconds: 20
        failureThreshold: 1
      volumeMounts: *w
    volumes: *work
  expect: {phase: Running, containers: {main: {state: running, restarts: 1, ready: true}}}

# Each probe is heard three times. The image has no gRPC library, so the answer is spelled out.
- name: python-server-passes-every-kind-of-liveness-probe
  spec:
    restartPolicy: Always
    terminationGracePeriodSeconds: 1
    containers:
    - name: server
      image: lab.test/python:3
      command: [python3, -uc]
      args:
      - |
        import queue, socketserver, threading
        calls = {port: queue.Queue() for port in (18526, 18527, 18528)}

        def frame(kind, flags, stream, body=b""):
            return bytes([0, 0, len(body), kind, flags, 0, 0, 0, stream]) + body

        def header(name, value):
            return b"\0%c%s%c%s" % (len(name), name, len(value), value)

        SERVING = (
            frame(1, 4, 1, b"\x88" + header(b"content-type", b"application/grpc"))
            + frame(0, 0, 1, b"\0\0\0\0\2\x08\1")
            + frame(1, 5, 1, header(b"grpc-status", b"0"))
        )

        class Handler(socketserver.StreamRequestHandler):
            def handle(self):
                port = self.server.server_address[1]
                calls[port].put(1)
                if port == 18526:
                    while self.rfile.readline().strip():
                        pass
                    self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
                if port == 18527:
                    self.rfile.read(24)
                    self.wfile.write(frame(4, 0, 0))
                    while head := self.rfile.read(9):
                        self.rfile.read(int.from_bytes(head[:3]))
                        if head[3:5] == b"\0\1":
                            self.wfile.write(SERVING)

        # Probes end their connections with a reset.
        socketserver.BaseServer.handle_error = lambda *_: None
        for port in calls:
            server = socketserver.ThreadingTCPServer(("", port), Handler)
            threading.Thread(target=server.serve_forever).start()
        open("/w/up", "w").close()
        for heard in 3 * list(calls.values()):
            heard.get()
        print("probed")
      startupProbe: *once-up
      livenessProbe:
        <<: &strict {periodSeconds: 1, timeoutSeconds: 20, failureThreshold: 1}
        grpc: {port: 18527}
      volumeMounts: *w
    - name: http
      command: [sleep, "3600"]
      startupProbe: *once-up
      livenessProbe: {<<: *strict, httpGet: {port: 18526}}
      volumeMounts: *w
    - name: tcp
      command: [sleep, "3600"]
      startupProbe: *once-up
      livenessProbe: {<<: *strict, tcpSocket: {port: 18528}}
      volumeMounts: *w
    volumes: *work
  expect:
    phase: Running
    containers:
      server: {restarts: 0, ready: true, log: "probed\n"}
      http: &alive {restarts: 0, ready: true}
      tcp: *alive

- name: http-liveness-restarts-again-after-a-back-off
  spec:
    restartPolicy: Always
    containers:
    - name: main
      command: [sh, -c]
      args:
      - |
        trap 'exit 9' TERM
        echo >> /w/runs
        [ `wc -l < /w/runs` = 3 ] && touch /tmp/healthy
        httpd -f -p 18529 -h /tmp &
        wait
      startupProbe: {tcpSocket: {port: 18529}, periodSeconds: 1, failureThreshold: 120}
      livenessProbe: {<<: *strict, httpGet: {port: 18529, path: /healthy}}
      volumeMounts: *w
    volumes: *work
  expect: {phase: Running, containers: {main: {restarts: 2, ready: true, last: {exitCode: 9}}}}

# Its passing liveness probe shows that time has gone by.
- name: readiness-waits-for-its-delay-and-never-restarts
  spec:
    restartPolicy: Always
    terminationGracePeriodSeconds: 1
    containers:
    - name: delayed
      command: &probed
        [sh, -c, 'until grep -qs xxx /tmp/runs; do sleep 0.3; done; echo probed; exec sleep 3600']
      livenessProbe: {<<: *strict, exec: {command: [sh, -c, printf x >> /tmp/runs]}}
      readinessProbe: {<<: *strict, exec: {command: ["true"]}, initialDelaySeconds: 3600}
    - name: failing
      command: *probed
      readinessProbe: {<<: *strict, exec: {command: [sh, -c, printf x >> /tmp/runs; exit 1]}}
    - name: soon
      command: [sleep, "3600"]
      readinessProbe: {<<: *strict, exec: {command: ["true"]}, initialDelaySeconds: 2}
  expect:
    phase: Running
    containers:
      delayed: &unready {ready: false, restarts: 0, log: "probed\n"}
      failing: *unready
      soon: *alive
