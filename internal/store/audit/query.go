package audit

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/store/database"
)

const (
	// AllTenants stands for every tenant, and for callers that had none. It is
	// no tenant's name.
	AllTenants = "*"

	defaultPageSize = 200
	maxPageSize     = 1000
	// maxPageBytes keeps a page within gRPC's default message size.
	maxPageBytes = 3 << 20
	cursorBase   = 36
)

// Filter chooses records. Tenant always counts, and the rest when they are set.
type Filter struct {
	Tenant  string
	ID      string
	User    string
	Kind    Kind
	Skill   string
	Outcome string
	Session string
	// Failed chooses the runs that ended in any way but by exiting with 0.
	Failed bool
	// Since is inclusive, and Until is exclusive.
	Since, Until time.Time
}

// span returns the filter's times as keys. Times beyond what a key can hold are clamped.
func (f Filter) span() (since, until int64) {
	since, until = int64(f.Since.Sub(time.Unix(0, 0))), math.MaxInt64
	if !f.Until.IsZero() {
		until = int64(f.Until.Sub(time.Unix(0, 0)))
	}
	return since, until
}

// Matches reports whether the filter chooses a record.
func (f Filter) Matches(r *Record) bool {
	since, until := f.span()
	return (f.Tenant == AllTenants || f.Tenant == r.Tenant) &&
		(f.ID == "" || f.ID == r.ID) &&
		(f.User == "" || f.User == r.User) &&
		(f.Kind == "" || f.Kind == r.Kind) &&
		(f.Skill == "" || f.Skill == r.Skill) &&
		(f.Outcome == "" || f.Outcome == r.Outcome) &&
		(f.Session == "" || f.Session == r.Session) &&
		(!f.Failed || r.failed()) &&
		since <= r.Time.UnixNano() && r.Time.UnixNano() < until
}

// where is Matches in SQL.
func (f Filter) where(db *database.DB) (string, []any) {
	since, until := f.span()
	clause, args := ` WHERE time >= ? AND time < ?`, []any{since, until}
	and := func(wanted bool, test, value string) {
		if wanted {
			clause, args = clause+` AND `+test, append(args, value)
		}
	}
	// Each index begins with the tenant and the kind. With all of those named, SQLite can use one and
	// need not sort all the rows. Only the newest records of every sort are found faster without.
	if everything := (Filter{Tenant: AllTenants, Since: f.Since, Until: f.Until}); f != everything {
		ofTenant, tenant := tenantIs(db, f.Tenant)
		clause, args = clause+` AND `+ofTenant, append(args, tenant...)
		if f.Kind == "" && !f.Failed {
			clause += ` AND ` + anyKind
		}
	}
	// A partial index serves only a query that repeats its condition.
	and(f.User != "", `end_user != '' AND end_user = ?`, f.User)
	and(f.Session != "", `session != '' AND session = ?`, f.Session)
	and(f.Failed, failedRun+` AND kind = ?`, string(KindRun))
	and(f.ID != "", `id = ?`, f.ID)
	and(f.Kind != "", `kind = ?`, string(f.Kind))
	and(f.Skill != "", `skill = ?`, f.Skill)
	and(f.Outcome != "", `outcome = ?`, f.Outcome)
	return clause, args
}

// tenantIs returns a condition in SQL that names a tenant. For AllTenants it names to SQLite each one
// that has records. PostgreSQL would sort all their rows, and has indexes without the tenant instead.
func tenantIs(db *database.DB, tenant string) (condition string, args []any) {
	if tenant == AllTenants {
		return db.Dialect(`tenant IN (SELECT tenant FROM counters WHERE name LIKE 'records/%')`, `TRUE`), nil
	}
	return `tenant = ?`, []any{tenant}
}

// index names the narrowest of the indexes that Index fills, if any serves the filter.
func (f Filter) index() string {
	user, skill, outcome, session := f.User != "", f.Skill != "", f.Outcome != "", f.Session != ""
	for _, index := range []struct {
		name   string
		serves bool
	}{
		{"records_by_id", f.ID != ""},
		{"records_by_user_session", user && session},
		{"records_by_session", session},
		{"records_by_user_skill", user && skill},
		{"records_by_user_outcome", user && outcome},
		{"failures_by_user", f.Failed && user},
		{"records_by_skill_outcome", skill && outcome},
		{"failures_by_skill", f.Failed && skill},
		{"records_by_skill", skill},
		{"records_by_outcome", outcome},
		{"failures_by_owner", f.Failed},
	} {
		if index.serves {
			return index.name
		}
	}
	return ""
}

// newest returns a query for the newest records that a filter chooses.
func (f Filter) newest(db *database.DB, limit int) (query string, args []any) {
	where, args := f.where(db)
	args = append(args, limit)
	// The keys are found first, so that no record is read only to be passed over.
	keys := func(from, where string) string {
		return `SELECT time FROM (SELECT time FROM ` + from + where + ` ORDER BY time DESC LIMIT ?) AS newest`
	}
	chosen := keys(`records`, where)
	if index := f.index(); index != "" {
		chosen = keys(recordsBy(db, index), where+` AND indexed = 1`) + ` UNION ALL ` +
			keys(recordsBy(db, toIndex), where+` AND indexed = 0`)
		args = append(args, args...)
	}
	return `SELECT ` + columns + ` FROM records WHERE time IN (` + chosen + `) ORDER BY time DESC LIMIT ?`,
		append(args, limit)
}

// List returns one page of records, newest first, and the cursor of the next
// page, which is empty after the last. A size of zero means 200. Records of acts
// in progress take their places among the others.
func (l *Log) List(
	ctx context.Context, filter Filter, size int, cursor string, inProgress ...Record,
) (page []Record, next string, err error) {
	if size <= 0 {
		size = defaultPageSize
	}
	size = min(size, maxPageSize)
	if cursor != "" {
		before, err := strconv.ParseInt(cursor, cursorBase, 64)
		if err != nil {
			return nil, "", fault.New(fault.InvalidArgument,
				"the page token is malformed: pass the one that the last page gave")
		}
		_, until := filter.span()
		filter.Until = time.Unix(0, min(before, until))
	}
	limit := size + 1
	if filter.ID != "" {
		// Ids are unique, so the search should stop at the one that it finds.
		limit = 1
	}
	if page, err = l.stored(ctx, filter, limit); err != nil {
		return nil, "", fmt.Errorf("list audit records: %w", err)
	}
	ended := map[string]bool{}
	for i := range page {
		ended[page[i].ID] = true
	}
	for _, record := range inProgress {
		if filter.Matches(&record) && !ended[record.ID] {
			page = append(page, record)
		}
	}
	slices.SortFunc(page, NewestFirst)
	room := maxPageBytes
	for i := range page {
		if room -= page[i].wireSize(); i == size || room < 0 {
			return page[:i], strconv.FormatInt(page[i-1].Time.UnixNano(), cursorBase), nil
		}
	}
	return page, "", nil
}

func (l *Log) stored(ctx context.Context, filter Filter, limit int) ([]Record, error) {
	var records []Record
	query, args := filter.newest(l.db, limit)
	err := l.db.Search(ctx, func(rows database.Rows) error {
		record, err := scanRecord(rows)
		records = append(records, record)
		return err
	}, query, args...)
	return records, err
}

// wireSize is at least the record's size on the wire.
func (r *Record) wireSize() int {
	const framing = 16
	wireSize := 0
	for _, value := range r.values() {
		text, _ := value.(string)
		wireSize += len(text) + framing
	}
	return wireSize + framing*(len(r.ReachedHosts)+len(r.RefusedHosts))
}

// OtherInstalled returns the digest of some version that a tenant has installed, which begins with
// prefix and is not this one. It returns nothing if the kept records have none.
func (l *Log) OtherInstalled(ctx context.Context, tenant, prefix, this string) (digest string, err error) {
	err = l.db.Search(ctx, func(rows database.Rows) error { return rows.Scan(&digest) },
		`SELECT digest FROM records WHERE tenant = ? AND kind = 'install' AND substr(digest, 1, ?) = ? AND digest != ?
		LIMIT 1`, tenant, len(prefix), prefix, this)
	if err != nil {
		return "", fmt.Errorf("search audit records: %w", err)
	}
	return digest, nil
}

// Usage sums one tenant's records.
type Usage struct {
	Tenant                   string
	Runs, Installs, Refusals int64
	RunTime, CPUTime         time.Duration
	// PeakMemory is the highest of any one run.
	PeakMemory int64
}

// Usage sums the kept records that fit the filter, by tenant.
func (l *Log) Usage(ctx context.Context, filter Filter) ([]Usage, error) {
	var usages []Usage
	where, args := filter.where(l.db)
	// A container reports its own CPU time, so the sums stop at the largest number and do not overflow.
	sum := func(column string) string {
		return l.db.Dialect(`CAST(total(`+column+`) AS INTEGER)`, `least(sum(`+column+`), 9223372036854775807)`)
	}
	err := l.db.Search(ctx, func(rows database.Rows) error {
		var u Usage
		err := rows.Scan(&u.Tenant, &u.Runs, &u.Installs, &u.Refusals, &u.RunTime, &u.CPUTime, &u.PeakMemory)
		usages = append(usages, u)
		return err
	}, `SELECT tenant, count(*) FILTER (WHERE kind = 'run'), count(*) FILTER (WHERE kind = 'install'),
		count(*) FILTER (WHERE kind = 'refusal'),
		`+sum(`CASE kind WHEN 'run' THEN duration ELSE 0 END`)+`, `+sum(`cpu_time`)+`, max(peak_memory)
		FROM records`+where+` GROUP BY tenant ORDER BY tenant`, args...)
	if err != nil {
		return nil, fmt.Errorf("sum audit records: %w", err)
	}
	return usages, nil
}
