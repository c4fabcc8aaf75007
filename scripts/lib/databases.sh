# shellcheck shell=bash
# Starts throwaway database servers on loopback, with TLS from an authority of their own.
# It makes the folder `scratch`, and at exit removes that and ends the processes in `server_ids`.

scratch=$(mktemp -d)
in_memory=/dev/shm/${scratch##*/}
server_ids=()

clean_up() {
    if ((${#server_ids[@]})); then
        kill "${server_ids[@]}" 2>/dev/null || true
        wait "${server_ids[@]}" || true
    fi
    rm -rf "$scratch" "$in_memory"
}
trap clean_up EXIT

free_port() {
    local port
    while port=$((20000 + RANDOM % 10000)) && (: <"/dev/tcp/127.0.0.1/$port") 2>/dev/null; do :; done
    echo "$port"
}

# wait_for LOG TEXT: waits until the last server started has written TEXT to its LOG.
wait_for() {
    for _ in {1..600}; do
        if grep -qs "$2" "$1"; then return; fi
        kill -0 "${server_ids[-1]}" 2>/dev/null || break
        sleep 0.2
    done
    cat "$1" >&2
    return 1
}

# The servers refuse to run as root.
unprivileged=()
if ((EUID == 0)); then unprivileged=(setpriv --reuid=nobody --regid="$(id -g nobody)" --clear-groups); fi

# server_dir NAME: makes and prints a folder for a server, with its certificate and key.
server_dir() {
    local dir=$scratch/$1 key=(-newkey rsa:2048 -nodes -days 2)
    mkdir "$dir"
    [[ -f $scratch/ca.pem ]] ||
        openssl req -x509 "${key[@]}" -subj /CN=test-authority -keyout "$scratch/ca.key" -out "$scratch/ca.pem" 2>/dev/null
    openssl req -x509 "${key[@]}" -subj /CN=localhost -CA "$scratch/ca.pem" -CAkey "$scratch/ca.key" \
        -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE \
        -keyout "$dir/server.key" -out "$dir/server.pem" 2>/dev/null || return
    chmod 600 "$dir/server.key"
    if ((EUID == 0)); then chmod 711 "$scratch" && chown -R nobody "$dir"; fi
    echo "$dir"
}

# Prints PostgreSQL's stored form of the password, hashed in one round. The usual 4,096 would be half of what
# an unoptimized client costs, at each of thousands of logins. Logins to PgBouncer still have them.
quick_password_hash() {
    python3 - "$database_password" <<'END'
import base64, hashlib, hmac, sys
salted = hashlib.pbkdf2_hmac("sha256", sys.argv[1].encode(), b"salt", 1)
client, server = (hmac.digest(salted, name, "sha256") for name in (b"Client Key", b"Server Key"))
parts = (b"salt", hashlib.sha256(client).digest(), server)
print("SCRAM-SHA-256$1:{}${}:{}".format(*(base64.b64encode(part).decode() for part in parts)))
END
}

start_postgres() {
    from_debian openssl openssl && from_debian '/usr/lib/postgresql/*/bin/initdb' postgresql || return
    local bin dir port
    bin=$(dirname "$(compgen -G '/usr/lib/postgresql/*/bin/initdb' | tail -n 1)") port=$(free_port)
    dir=$(server_dir postgres) || return
    quick_password_hash >"$dir/password" || return
    (cd "$dir" && "${unprivileged[@]}" "$bin/initdb" -D data -U tester --pwfile=password -A scram-sha-256 -E UTF8 --no-locale -N >/dev/null) || return
    "${unprivileged[@]}" "$bin/postgres" -D "$dir/data" -p "$port" -h 127.0.0.1 -k '' -c fsync=off -c timezone=Asia/Tokyo \
        -c ssl=on -c ssl_cert_file="$dir/server.pem" -c ssl_key_file="$dir/server.key" >"$dir/log" 2>&1 &
    server_ids+=($!)
    wait_for "$dir/log" 'ready to accept connections' && export TEST_POSTGRES_PORT=$port
}

# A pooler in front of that PostgreSQL, whose clients share two of its connections for each database.
start_pgbouncer() {
    [[ -n ${TEST_POSTGRES_PORT:-} ]] && from_debian /usr/sbin/pgbouncer pgbouncer || return
    local dir port
    port=$(free_port)
    dir=$(server_dir pgbouncer) || return
    echo "\"tester\" \"$database_password\"" >"$dir/users"
    printf '%s\n' '[databases]' "* = host=127.0.0.1 port=$TEST_POSTGRES_PORT" '[pgbouncer]' 'listen_addr = 127.0.0.1' \
        "listen_port = $port" 'unix_socket_dir =' 'auth_type = scram-sha-256' "auth_file = $dir/users" \
        'pool_mode = transaction' 'default_pool_size = 2' 'server_idle_timeout = 5' >"$dir/pgbouncer.ini"
    "${unprivileged[@]}" /usr/sbin/pgbouncer "$dir/pgbouncer.ini" >"$dir/log" 2>&1 &
    server_ids+=($!)
    wait_for "$dir/log" 'process up' && export TEST_PGBOUNCER_PORT=$port
}

# start_mysql_like NAME PROGRAM DIR OPTION...: starts a server whose data folder has been made.
start_mysql_like() {
    local name=$1 program=$2 dir=$3 port
    shift 3
    port=$(free_port)
    printf "CREATE USER tester IDENTIFIED BY '%s';\nGRANT ALL ON *.* TO tester WITH GRANT OPTION;\n" "$database_password" >"$dir/init.sql"
    "$program" --no-defaults --user="$(id -un)" --datadir="$dir/data" --socket="$dir/socket" --pid-file="$dir/pid" \
        --bind-address=127.0.0.1 --port="$port" --skip-name-resolve --init-file="$dir/init.sql" --default-time-zone=+09:00 \
        --ssl-cert="$dir/server.pem" --ssl-key="$dir/server.key" --innodb-flush-log-at-trx-commit=0 "$@" >"$dir/log" 2>&1 &
    server_ids+=($!)
    wait_for "$dir/log" 'ready for connections' && export "TEST_${name}_PORT=$port"
}

start_mariadb() {
    from_debian openssl openssl && from_debian /usr/sbin/mariadbd mariadb-server || return
    local dir
    dir=$(server_dir mariadb) || return
    # On a disk, MariaDB takes three times as long to make each test's tables.
    local free_kib
    free_kib=$(df -Pk /dev/shm 2>/dev/null | awk 'END { print $4 + 0 }')
    if [[ -n ${prefers_memory:-} ]] && ((free_kib > 4 << 20)) && mkdir -m 700 "$in_memory"; then
        ln -s "$in_memory" "$dir/data"
    fi
    mariadb-install-db --no-defaults --user="$(id -un)" --datadir="$dir/data" --skip-test-db >/dev/null || return
    start_mysql_like MARIADB /usr/sbin/mariadbd "$dir"
}

start_mysql() {
    local program dir
    from_debian openssl openssl && program=$(from_conda 'mysql-server>=8' mysqld) && dir=$(server_dir mysql) || return
    "$program" --no-defaults --initialize-insecure --user="$(id -un)" --datadir="$dir/data" >"$dir/log" 2>&1 || return
    start_mysql_like MYSQL "$program" "$dir" --mysqlx=OFF --skip-log-bin --performance-schema=OFF
}

# MySQL 5.7, as an old and cautious site has it.
start_old_mysql() {
    local program dir
    from_debian openssl openssl && program=$(from_conda 'mysql=5.7' mysqld) && dir=$(server_dir old_mysql) || return
    local messages=--lc-messages-dir=${program%/bin/*}/share/mysql
    "$program" --no-defaults "$messages" --initialize-insecure --user="$(id -un)" --datadir="$dir/data" >"$dir/log" 2>&1 || return
    start_mysql_like OLDMYSQL "$program" "$dir" "$messages" --skip-ssl --performance-schema=OFF --max-allowed-packet=1M \
        --server-id=1 --log-bin=binlog --sync-binlog=0 --binlog-format=STATEMENT --sql-mode=NO_BACKSLASH_ESCAPES,ANSI_QUOTES
}

database_password="throwaway-$RANDOM$RANDOM"
export TEST_DATABASE_PASSWORD=$database_password TEST_DATABASE_CA=$scratch/ca.pem
