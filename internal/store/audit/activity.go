package audit

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/store/database"
)

// resolution is a length of step at which runs are counted, and how far back that goes. There are
// several, so that any period is read from a bounded number of rows, however many runs it had.
type resolution struct{ step, reach time.Duration }

const maxActivityDays = 90

var resolutions = []resolution{
	{time.Minute, 2 * time.Hour},
	{30 * time.Minute, 60 * time.Hour},
	{3 * time.Hour, 15 * 24 * time.Hour},
	{12 * time.Hour, maxActivityDays * 24 * time.Hour},
}

// measure is what a tally needs of a record.
type measure struct {
	tenant   string
	began    time.Time
	duration time.Duration
	failed   bool
}

const measureColumns = `tenant, time, duration, ` + failedRun

func scanMeasure(rows database.Rows) (m measure, err error) {
	var began, duration int64
	err = rows.Scan(&m.tenant, &began, &duration, &m.failed)
	m.began, m.duration = time.Unix(0, began), time.Duration(duration)
	return m, err
}

// addToActivity counts one tenant's runs at each resolution.
func addToActivity(tx *database.Tx, tenant string, runs []measure) error {
	for _, at := range resolutions {
		tallies := map[int64]Tally{}
		for _, run := range runs {
			if start := run.began.Truncate(at.step); time.Since(start) <= at.reach {
				tally := tallies[start.UnixNano()]
				tally.count(run)
				tallies[start.UnixNano()] = tally
			}
		}
		for start, tally := range tallies {
			var stored []byte
			_, err := tx.Get([]any{&stored}, `SELECT tally FROM activity WHERE tenant = ? AND step = ? AND start = ?`,
				tenant, int64(at.step), start)
			if err != nil {
				return err
			}
			tally.addEncoded(stored)
			_, err = tx.Exec(`INSERT INTO activity (tenant, step, start, tally) VALUES (?, ?, ?, ?)
				ON CONFLICT (tenant, step, start) DO UPDATE SET tally = excluded.tally`,
				tenant, int64(at.step), start, tally.encode())
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// Activity counts ended runs by when they began.
type Activity struct {
	// Start is when the first of Steps began. The last holds the present.
	Start time.Time
	Step  time.Duration
	Steps int
	// Tenants has a tally for each step, for each tenant that had runs.
	Tenants map[string][]Tally
}

// tallyAt returns a spare tally for a time outside the period, as from a replica whose clock is ahead.
func (a *Activity) tallyAt(tenant string, at time.Time) *Tally {
	step := int(at.Sub(a.Start) / a.Step)
	if step < 0 || step >= a.Steps {
		return new(Tally)
	}
	if a.Tenants[tenant] == nil {
		a.Tenants[tenant] = make([]Tally, a.Steps)
	}
	return &a.Tenants[tenant][step]
}

// Activity returns the last period's runs, of a tenant or of AllTenants.
func (l *Log) Activity(ctx context.Context, tenant string, period time.Duration) (*Activity, error) {
	at := slices.IndexFunc(resolutions, func(r resolution) bool { return period <= r.reach })
	if at < 0 || period <= 0 {
		return nil, fault.New(fault.InvalidArgument, "the period must be positive and at most %d days", maxActivityDays)
	}
	step := resolutions[at].step
	a := &Activity{Step: step, Steps: int((period + step - 1) / step), Tenants: map[string][]Tally{}}
	a.Start = time.Now().Truncate(step).Add(-time.Duration(a.Steps-1) * step)
	ofTenant, args := tenantIs(l.db, tenant)
	// In one view of the database, a run is either counted or waits for Index, and never both.
	err := l.db.Read(ctx, func(tx *database.Tx) error {
		err := tx.Each(func(rows database.Rows) error {
			var (
				of      string
				start   int64
				encoded []byte
			)
			err := rows.Scan(&of, &start, &encoded)
			a.tallyAt(of, time.Unix(0, start)).addEncoded(encoded)
			return err
		}, `SELECT tenant, start, tally FROM activity WHERE `+ofTenant+` AND step = ? AND start >= ?`,
			append(args, int64(step), a.Start.UnixNano())...)
		if err != nil {
			return err
		}
		return tx.Each(func(rows database.Rows) error {
			run, err := scanMeasure(rows)
			a.tallyAt(run.tenant, run.began).count(run)
			return err
		}, `SELECT `+measureColumns+` FROM `+recordsBy(l.db, toIndex)+`
			WHERE `+ofTenant+` AND kind = 'run' AND indexed = 0 AND time >= ?`, append(args, a.Start.UnixNano())...)
	})
	if err != nil {
		return nil, fmt.Errorf("read activity: %w", err)
	}
	return a, nil
}

// ForgetActivity removes a tenant's counts, so that a later tenant of the same name does not get them.
func (l *Log) ForgetActivity(ctx context.Context, tenant string) error {
	if err := l.Index(ctx); err != nil {
		return err
	}
	_, err := l.db.Exec(ctx, `DELETE FROM activity WHERE tenant = ?`, tenant)
	return err
}

// pruneActivity removes the steps that no period reaches, or all of whose records are past their age.
func (l *Log) pruneActivity(ctx context.Context) error {
	for _, at := range resolutions {
		before := time.Now().Add(-min(at.reach, l.retention.MaxAge) - at.step)
		_, err := l.db.Exec(ctx, `DELETE FROM activity WHERE step = ? AND start < ?`, int64(at.step), before.UnixNano())
		if err != nil {
			return err
		}
	}
	return nil
}
