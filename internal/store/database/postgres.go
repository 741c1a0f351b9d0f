package database

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"go.uber.org/zap"

	"github.com/skilld/skilld/fault"
)

// A replica's connections are in pools by their use, so that a look-up never waits for a scan or a
// commit, a write may read, and nothing holds up the heartbeat.
const (
	writeConnections     = 6
	scanConnections      = 3
	lookupConnections    = 3
	leaseConnections     = 3
	heartbeatConnections = 1
	maxConnections       = writeConnections + scanConnections + lookupConnections + leaseConnections +
		heartbeatConnections
)

const (
	defaultExpiry  = 10 * time.Second
	connectTimeout = 5 * time.Second
	pingAfter      = 30 * time.Second
	// callTimeout bounds a wait for a connection, and any statement but a scan. It outlasts the
	// eviction of a replica whose locks are in the way. An outage is found sooner, by the heartbeat.
	callTimeout = 30 * time.Second
	// minServerVersion is the first with the transaction ids that Follow and lost commits need.
	minServerVersion = 13
)

// sessionSettings are set on each connection.
const sessionSettings = `
	-- Each statement must see what was committed before its transaction got its locks.
	SET default_transaction_isolation = 'read committed';
	-- A transaction whose replica has fallen silent must not keep those locks.
	SET idle_in_transaction_session_timeout = %[1]d;
	SET tcp_user_timeout = %[1]d;
	SET tcp_keepalives_idle = 5;
	SET tcp_keepalives_interval = 2;
	-- A plan that was made for an empty table stays in use as it fills.
	SET enable_seqscan = off;
	SET jit = off;
	SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'`

// postgres is one replica's connections to PostgreSQL.
type postgres struct {
	records, audit *DB
	leases         *Leases
	localIP        net.IP

	schema   schema
	instance string
	expiry   time.Duration
	log      *zap.Logger

	writers, scanners, lookups, leasers, beats *pgxpool.Pool
	sockets                                    sockets
	searching                                  mutex
	// queues lets one write of each scope take a connection, so that a busy tenant cannot take them
	// all. Scopes that share a queue only lose some concurrency.
	queues [256]mutex

	stopHeartbeat func()
	close         func()
}

// openPostgres connects, brings the format up to date, and joins the replicas. It evicts any that
// had the same instance.
func openPostgres(ctx context.Context, options Options, instance string, schema schema) (*postgres, error) {
	config, err := parseURL(options.Database)
	if err != nil {
		return nil, err
	}
	p := &postgres{
		schema: schema, instance: instance, searching: newMutex(), stopHeartbeat: func() {},
		expiry: cmp.Or(options.Expiry, defaultExpiry), log: cmp.Or(options.Log, zap.NewNop()),
	}
	for i := range p.queues {
		p.queues[i] = newMutex()
	}
	p.leases = newLeases(nil)
	p.close = sync.OnceFunc(p.disconnect)
	if err = p.openPools(ctx, config); err == nil {
		err = p.start(ctx)
	}
	if err != nil {
		p.close()
		return nil, err
	}
	p.records = &DB{postgresTables{server: p, name: "records", writers: p.writers, scanners: p.scanners, synced: true}}
	p.audit = &DB{postgresTables{server: p, name: "audit", writers: p.writers, scanners: p.scanners}}
	// Leases are read during scans of the other tables.
	p.leases.DB = &DB{postgresTables{server: p, name: "leases", writers: p.leasers, scanners: p.lookups}}
	return p, nil
}

// CheckURL reports whether text can be Options.Database. Its error repeats nothing of a password.
func CheckURL(text string) error {
	parsed, err := url.Parse(text)
	// A password with a character that should have been escaped ends up in another part.
	if err != nil || !strings.HasPrefix(text, "postgres://") && !strings.HasPrefix(text, "postgresql://") ||
		strings.Contains(parsed.Path+parsed.Fragment+parsed.RawQuery, "@") {
		return errors.New("want a URL like postgres://user@host:5432/name, " +
			"with any password and any other @ percent-encoded; or leave the password to PGPASSWORD")
	}
	return nil
}

func parseURL(text string) (*pgxpool.Config, error) {
	if err := CheckURL(text); err != nil {
		return nil, fault.New(fault.InvalidConfig, "%v", err)
	}
	config, err := pgxpool.ParseConfig(text)
	if err != nil {
		// The error itself quotes the URL.
		return nil, fault.New(fault.InvalidConfig, "the URL or a PG* variable has a bad setting: %v",
			cmp.Or(errors.Unwrap(err), errors.New("compare them with PostgreSQL's manual")))
	}
	return config, nil
}

func (p *postgres) openPools(ctx context.Context, config *pgxpool.Config) (err error) {
	connection := config.ConnConfig
	connection.ConnectTimeout = cmp.Or(connection.ConnectTimeout, connectTimeout)
	connection.DialFunc = p.sockets.dial
	connection.RuntimeParams["client_encoding"] = "UTF8"
	// An eviction finds a replica's transactions by this name.
	connection.RuntimeParams["application_name"] = "skilld " + p.leases.Owner
	config.MinConns, config.MaxConnIdleTime, config.PingTimeout = 0, time.Minute, connectTimeout
	// A ping would cost most runs three round trips. The heartbeat finds a restart, and renews the pools.
	config.ShouldPing = func(_ context.Context, of pgxpool.ShouldPingParams) bool { return of.IdleDuration > pingAfter }
	for pool, size := range map[**pgxpool.Pool]int32{
		&p.writers: writeConnections, &p.scanners: scanConnections, &p.lookups: lookupConnections,
		&p.leasers: leaseConnections, &p.beats: heartbeatConnections,
	} {
		config := config.Copy()
		config.MaxConns = size
		silence := p.expiry
		if pool == &p.scanners {
			silence = 0 // A reader holds nobody up, so it may take its time.
		}
		config.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
			_, err := conn.Exec(ctx, fmt.Sprintf(sessionSettings, silence.Milliseconds()))
			return err
		}
		if *pool, err = pgxpool.NewWithConfig(context.WithoutCancel(ctx), config); err != nil {
			return err
		}
	}
	return nil
}

func (p *postgres) eachPool(visit func(*pgxpool.Pool)) {
	for _, pool := range []*pgxpool.Pool{p.writers, p.scanners, p.lookups, p.leasers, p.beats} {
		if pool != nil {
			visit(pool)
		}
	}
}

func (p *postgres) disconnect() {
	// A server that does not answer must not hold up the daemon's stop.
	forceClose := time.AfterFunc(p.expiry/2, p.sockets.closeForGood)
	defer forceClose.Stop()
	p.stopHeartbeat()
	p.eachPool((*pgxpool.Pool).Close)
}

// use calls work with a connection from a pool. Each statement ends with ctx.
func (p *postgres) use(ctx context.Context, pool *pgxpool.Pool, work func(*postgresConn) error) error {
	waiting, cancel := context.WithTimeout(ctx, callTimeout)
	pooled, err := pool.Acquire(waiting)
	cancel()
	if err != nil {
		return cmp.Or(context.Cause(ctx), error(unavailable(err)))
	}
	defer pooled.Release()
	return work(&postgresConn{ctx: ctx, conn: pooled.Conn(), timeout: callTimeout})
}

func unavailable(cause error) *fault.Error {
	return fault.New(fault.StoreUnavailable, "the daemon's database does not answer: try again").
		Because(cause).Retry(time.Second)
}

// codeEvicted is raised by begin_write.
const codeEvicted = "SK001"

func sqlState(err error) string {
	if failure, ok := errors.AsType[*pgconn.PgError](err); ok {
		return failure.Code
	}
	return ""
}

// classifyState gives a fault's reason to what the server answered. The codes are in appendix A of its manual.
func classifyState(err error) error {
	switch code := sqlState(err); {
	case code == "53100":
		return fault.New(fault.DiskFull, "the database's disk is full: ask the operator to make room").Because(err)
	case code == "XX001", code == "XX002":
		return damaged(err)
	case code == codeEvicted:
		return fmt.Errorf("%w: %w", errTermOver(), err)
	// A deadlock, a lack of resources, an operator's act, a lock's time-out, or a server that has become a standby.
	case strings.HasPrefix(code, "40"), strings.HasPrefix(code, "53"), strings.HasPrefix(code, "57"),
		code == "55P03", code == "25006":
		return unavailable(err)
	}
	return fmt.Errorf("database: %w", err)
}
