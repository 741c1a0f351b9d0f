package database

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"go.uber.org/zap"

	"github.com/skilld/skilld/fault"
)

const beatsPerExpiry = 10

// start migrates, joins, and starts the heartbeat. Its errors are for the operator.
func (p *postgres) start(ctx context.Context) error {
	var lapse *time.Timer
	err := p.use(ctx, p.beats, func(conn *postgresConn) (err error) {
		if local, ok := conn.conn.PgConn().Conn().LocalAddr().(*net.TCPAddr); ok {
			p.localIP = local.IP
		}
		if err := p.schema.migratePostgres(conn); err != nil {
			return err
		}
		lapse, err = p.join(conn)
		return err
	})
	if errors.Is(err, fault.StoreUnavailable) {
		return fault.New(fault.StoreUnavailable, "cannot use PostgreSQL: %v", errors.Unwrap(err))
	} else if err != nil {
		return err
	}
	beating, stop := context.WithCancel(context.WithoutCancel(ctx))
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		p.heartbeat(beating, lapse)
	}()
	p.stopHeartbeat = func() {
		stop()
		<-stopped
		p.leave()
	}
	return nil
}

// join begins a term. It first evicts the handle's previous term or, at the start, the last process
// that used the same data folder. The timer that it returns ends the term unless heartbeats reset it.
func (p *postgres) join(conn *postgresConn) (lapse *time.Timer, err error) {
	me := p.leases
	me.advertising.Lock()
	defer me.advertising.Unlock()
	var (
		number = me.term.Load().number + 1
		sent   time.Time
	)
	conn.queue("BEGIN")
	conn.queue("SELECT pg_advisory_xact_lock_shared(?)", formatLock)
	err = conn.transact(func(tx *Tx) error {
		if _, err := p.schema.postgresFormat(tx); err != nil {
			return err
		}
		// Hosts made from one disk image have one instance, and must not go on evicting each other.
		conn.queue(`SELECT evict(id, term) FROM replicas WHERE id = ? OR (instance = nullif(?, '') AND ?)`,
			me.Owner, p.instance, number == 1)
		if err := conn.send(); err != nil {
			return err
		}
		sent = time.Now()
		_, err := tx.Exec(`INSERT INTO replicas (id, address, joined, term, instance, format, expires)
			VALUES (?, ?, unix_nanos(), ?, ?, ?, unix_nanos() + ?)`,
			me.Owner, me.address, number, p.instance, p.schema.latest(), p.storedExpiry())
		return err
	})
	if err == nil {
		err = conn.commit()
	}
	if err != nil {
		return nil, err
	}
	joined := me.beginTerm(number)
	return time.AfterFunc(p.expiry-time.Since(sent), func() { joined.end(errTermOver()) }), nil
}

// storedExpiry is a little longer than the replica itself waits, so that it has stepped down before it is evicted.
func (p *postgres) storedExpiry() time.Duration { return p.expiry + p.expiry/beatsPerExpiry }

// heartbeat keeps the handle a member until ctx ends. It logs each change between health and failure.
func (p *postgres) heartbeat(ctx context.Context, lapse *time.Timer) {
	defer func() { lapse.Stop() }()
	ticker := time.NewTicker(min(p.expiry, defaultExpiry) / beatsPerExpiry)
	defer ticker.Stop()
	for failing := false; ; {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		// A beat that is cut short by Close would cost the connection that leaving needs.
		beat, cancel := context.WithTimeout(context.WithoutCancel(ctx), p.expiry/2)
		err := p.use(beat, p.beats, func(conn *postgresConn) error {
			if renewed, err := p.renew(conn, lapse); renewed || err != nil {
				return err
			}
			next, err := p.join(conn)
			if err == nil {
				lapse.Stop()
				lapse = next
				p.log.Warn("this replica lost its leases in the database, and has rejoined")
			}
			return err
		})
		if beat.Err() != nil {
			// The server is unreachable, so fail the calls that are waiting for it.
			p.sockets.closeAll()
		}
		cancel()
		switch {
		case err != nil:
			p.eachPool((*pgxpool.Pool).Reset)
			if !failing {
				p.log.Error("the database does not answer", zap.Error(err), zap.NamedError("cause", errors.Unwrap(err)))
			}
		case failing:
			p.log.Info("the database answers again")
		}
		failing = err != nil
	}
}

// renew extends the present term unless it is over, and clears up after this replica and others.
func (p *postgres) renew(conn *postgresConn, lapse *time.Timer) (renewed bool, err error) {
	me, current, sent := p.leases, p.leases.term.Load(), time.Now()
	if current.ctx.Err() != nil {
		return false, nil
	}
	// These rows are of releases that failed, and of writes that arrived after their callers gave up.
	last, inUse := me.numbersInUse()
	conn.queue(`DELETE FROM leases WHERE id IN (SELECT id FROM leases
		WHERE owner = ? AND lease <= ? AND lease NOT IN (SELECT unnest(?::bigint[])) FOR UPDATE SKIP LOCKED)`,
		me.Owner, last, inUse)
	conn.queue(`SELECT set_config('synchronous_commit', 'off', true)`)
	changed, err := conn.Exec(`UPDATE replicas SET expires = unix_nanos() + ? WHERE id = ? AND term = ?`,
		p.storedExpiry(), me.Owner, current.number)
	if err != nil {
		return false, err
	}
	if changed == 0 {
		current.end(errTermOver())
		return false, nil
	}
	lapse.Reset(p.expiry - time.Since(sent))
	return true, p.evictExpired(conn)
}

func (p *postgres) evictExpired(conn *postgresConn) error {
	var (
		id      string
		evicted bool
	)
	// One at a time, so that an eviction that has to wait undoes no other.
	for {
		found, err := conn.Get([]any{&id, &evicted}, `SELECT id, evict(id, term)
			FROM (SELECT id, term FROM replicas WHERE expires < unix_nanos() ORDER BY random() LIMIT 1) AS expired`)
		switch {
		case sqlState(err) == "55P03": // Its transactions are slow to end. The next beat tries again.
			return nil
		case err != nil:
			return fmt.Errorf("evict a replica: %w", err)
		case !found:
			return nil
		case evicted:
			p.log.Warn("evicted a replica that fell silent", zap.String("replica", id))
		}
	}
}

// leave ends the term and its leases at once. If that fails, they expire.
func (p *postgres) leave() {
	current := p.leases.term.Load()
	current.end(errTermOver())
	_ = p.use(context.Background(), p.beats, func(conn *postgresConn) error {
		_, err := conn.Exec(`SELECT evict(?, ?)`, p.leases.Owner, current.number)
		return err
	})
}
