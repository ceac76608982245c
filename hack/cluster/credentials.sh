# A new authority, serving certificate and set of tokens for each boot, written to the current folder.

make_credentials() {
  local new_key=(-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30) name n
  openssl req -x509 "${new_key[@]}" -subj /CN=test-ca -addext keyUsage=critical,keyCertSign -keyout ca.key -out ca.crt
  openssl req -x509 "${new_key[@]}" -subj /O=system:masters/CN=apiserver -CA ca.crt -CAkey ca.key \
    -keyout api.key -out api.crt -addext basicConstraints=CA:FALSE \
    -addext "subjectAltName=IP:$API_ADDRESS,IP:$SERVICE_NET.1,DNS:kubernetes.default.svc"
  openssl genrsa -out sa.key 2048

  make_kubeconfig admin admin system:masters
  for name in controller-manager scheduler proxy; do make_kubeconfig "$name" "system:kube-$name"; done
  for n in $(node_numbers); do make_kubeconfig "node$n" "system:node:node$n" system:nodes; done
}

make_kubeconfig() { # NAME USER [GROUP]
  local token
  token=$(openssl rand -hex 16)
  echo "$token,$2,$2${3:+,$3}" >>tokens.csv
  cat >"$1.conf" <<END
apiVersion: v1
kind: Config
current-context: test
clusters: [{name: test, cluster: {server: "https://$API_ADDRESS:6443", certificate-authority: $RUN/ca.crt}}]
users: [{name: test, user: {token: "$token"}}]
contexts: [{name: test, context: {cluster: test, user: test}}]
END
}
