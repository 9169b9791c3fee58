# shellcheck shell=bash
# Certificates and kubeconfigs. Only options that LibreSSL has too.

new_key() { openssl ecparam -name prime256v1 -genkey -noout -out "$1"; }

sign() { # PATH SUBJECT EXTENSIONS SIGNER_OPTION...; makes PATH.key and PATH.crt
  local path=$1 subject=$2 output
  echo "$3" >"$path.ext"
  shift 3
  new_key "$path.key"
  openssl req -new -key "$path.key" -subj "$subject" -out "$path.csr"
  output=$(openssl x509 -req -in "$path.csr" -sha256 -days "${CERTIFICATE_DAYS:-30}" -set_serial "0x1$(openssl rand -hex 8)" \
    -extfile "$path.ext" -out "$path.crt" "$@" 2>&1) || die "cannot sign $path.crt: $output"
  rm "$path.ext" "$path.csr"
}

new_ca() { # PLANE [FILE]
  local file=${2:-ca}
  sign "$LAB/$1/$file" "/CN=$1-$file" $'basicConstraints=critical,CA:TRUE\nkeyUsage=keyCertSign,digitalSignature' \
    -signkey "$LAB/$1/$file.key"
}

# The certificate with which an API server passes requests on to an aggregated one. It may name any user, so it has
# an authority of its own.
new_front_proxy() { # PLANE
  new_ca "$1" front-proxy-ca
  sign "$LAB/$1/front-proxy" /CN=front-proxy $'basicConstraints=CA:FALSE\nextendedKeyUsage=clientAuth' \
    -CA "$LAB/$1/front-proxy-ca.crt" -CAkey "$LAB/$1/front-proxy-ca.key"
}

issue_cert() { # PLANE NAME SUBJECT [SANS]
  local extensions=$'basicConstraints=CA:FALSE\nextendedKeyUsage=serverAuth,clientAuth'
  [[ -z ${4:-} ]] || extensions+=$'\n'"subjectAltName=$4"
  sign "$LAB/$1/$2" "$3" "$extensions" -CA "$LAB/$1/ca.crt" -CAkey "$LAB/$1/ca.key"
}

# In JSON, which every client reads and the test harness can parse.
print_kubeconfig() { # PLANE USER
  local dir=$LAB/$1
  cat <<END
{
  "apiVersion": "v1",
  "kind": "Config",
  "current-context": "$1",
  "contexts": [{"name": "$1", "context": {"cluster": "$1", "user": "$2"}}],
  "clusters": [{"name": "$1", "cluster": {
    "server": "$(cat "$dir/url")",
    "certificate-authority-data": "$(openssl base64 -A <"$dir/ca.crt")"
  }}],
  "users": [{"name": "$2", "user": {
    "client-certificate-data": "$(openssl base64 -A <"$dir/$2.crt")",
    "client-key-data": "$(openssl base64 -A <"$dir/$2.key")"
  }}]
}
END
}

add_user() { # PLANE USER GROUP...; writes $LAB/PLANE-USER.kubeconfig
  local plane=$1 user=$2 subject="" group
  shift 2
  for group; do subject+=/O=$group; done
  issue_cert "$plane" "$user" "$subject/CN=$user"
  print_kubeconfig "$plane" "$user" >"$LAB/$plane-$user.kubeconfig"
}
