package audit

import (
	"context"
	"fmt"

	"github.com/skilld/skilld/internal/store/database"
)

const (
	// indexStep is small, so that no run waits long behind a step.
	indexStep = 64
	// toIndex names the index of the records that Index has not reached.
	toIndex = "records_to_index"
)

// recordsBy names the table in SQL. It tells SQLite, which has no statistics to choose by, which index to use.
func recordsBy(db *database.DB, index string) string {
	return db.Dialect(`records INDEXED BY `+index, `records`)
}

// Index enters the new records in the indexes of filters, and counts their runs for Activity. Doing
// that in each append would cost every run a dozen pages. Until it is called, queries read those
// records one by one, so it only ever changes how fast they answer.
func (l *Log) Index(ctx context.Context) error {
	buckets, err := l.buckets(ctx, `SELECT DISTINCT tenant, kind FROM `+recordsBy(l.db, toIndex)+` WHERE indexed = 0`)
	for _, of := range buckets {
		for done := indexStep; err == nil && done == indexStep; {
			err = l.db.WriteFor(ctx, of.tenant, func(tx *database.Tx) (err error) {
				done, err = l.indexSome(tx, of)
				return err
			})
		}
	}
	if err != nil {
		return fmt.Errorf("index audit records: %w", err)
	}
	return nil
}

func (l *Log) indexSome(tx *database.Tx, of bucket) (done int, err error) {
	var records []measure
	err = tx.Each(func(rows database.Rows) error {
		record, err := scanMeasure(rows)
		records = append(records, record)
		return err
	}, `UPDATE records SET indexed = 1 WHERE time IN (SELECT time FROM `+recordsBy(l.db, toIndex)+`
		WHERE tenant = ? AND kind = ? AND indexed = 0 ORDER BY time LIMIT ?)
		RETURNING `+measureColumns, of.tenant, string(of.kind), indexStep)
	if err == nil && of.kind == KindRun {
		err = addToActivity(tx, of.tenant, records)
	}
	return len(records), err
}
