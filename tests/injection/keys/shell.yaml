pod: |
  metadata:
    labels: {apps.kubernetes.io/pod-index: "1", rollouts-pod-template-hash: 5d9c}
  spec:
    containers:
      - name: model
        image: one.example.com/server:1@sha256:aaaa
        command: [bash, -euo, pipefail, -c]
        args:
          - |
            # It's the model.
            fetch --from a &&
              serve org/model --dtype half --prompt "a  b # c" --path '$HOME' --host $HOSTNAME # As before.
        env:
          - {name: VERSION, valueFrom: {fieldRef: {fieldPath: "metadata.labels['rollouts-pod-template-hash']"}}}
same:
  other comments: {It's the model: Another --dtype, As before: '"Newer'}
  a trailing semicolon: {"HOSTNAME #": "HOSTNAME; #"}
  one line: {"&&\n          ": "&& "}
  a continued line: {" --dtype": " \\\n          --dtype"}
  needless quotes: {half: "'half'", org/model: '"org/model"'}
  flags in another order: {" --dtype half": "", "HOSTNAME #": "HOSTNAME --dtype=half; #"}
  the same digest from another registry: {"one.example.com/server:1": two.example.com/mirror/server}
  another replica, which only listens on its name: {'"1"': '"2"'}
  another revision of a Rollout: {5d9c: 77f1}
different:
  image: {aaaa: bbbb}
  arg:--prompt: {"a  b": "a b"}
  "arg:--prompt ": {"# c": "# d"}
  arg:--path: {"'$HOME'": '"$HOME"'}
  command: {"&&": "||"}
  arg:--from: {" --from a": "", org/model: org/model --from a}
  shell: {bash: sh}
  arg:--node-rank rank: {from a: "from a --node-rank ${HOSTNAME##*-}"}
  "arg:--node-rank rank ": {from a: 'from a --node-rank "$(hostname | cut -d- -f2)"'}
