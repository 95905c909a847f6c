package integration

import (
	"fmt"
	"testing"

	"github.com/varve-cdc/varve/internal/testenv"
)

func TestChangesArePublishedAtLeastOnceWithNoTransaction(t *testing.T) {
	testenv.SkipIfShort(t)
	t.Parallel()
	cluster := testenv.Kafka(t)
	topic := cluster.Topic(t, 1)
	p, db := publisher(t, topic, fmt.Sprintf("brokers: %q, delivery: at-least-once", cluster.Brokers[0]), "bus."+topic,
		"CREATE TABLE notes (id int PRIMARY KEY, n int); INSERT INTO notes VALUES (1, 0)")
	p.Run(t, "run", "--once")
	db.Exec(t, "UPDATE notes SET n = 1")
	p.Run(t, "run", "--once")

	reader := topicReader(t, cluster.Brokers[0], topic, "")
	reader.Run(t, "run", "--once")
	if rows := reader.Rows(t, "history", "notes"); len(rows) != 2 || rows[1].Text("n") != "1" {
		t.Errorf("the reader's history is %s", rows)
	}
}
