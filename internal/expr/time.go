package expr

import (
	"regexp"
	"strconv"
	"strings"
	"time"
	_ "time/tzdata" // zone names must work where the system has no zone files

	"github.com/varve-cdc/varve/record"
)

const (
	microsPerDay = 86_400_000_000
	clockPattern = `(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d+))?)?`
)

var (
	clockText   = regexp.MustCompile(`^` + clockPattern + `$`)
	instantText = regexp.MustCompile(`^([+-]?\d{4,5})-(\d\d?)-(\d\d?)(?:(?:[Tt]| +)` + clockPattern + `)? *(.*)$`)
	offsetText  = regexp.MustCompile(`^([+-])(\d\d?)(?::?([0-5]\d)(?::([0-5]\d))?)?(?: UTC)?$`)
)

// dayOf returns the date of a timestamp, rounding down before 1970 too.
func dayOf(micros int64) int64 { return floorDivide(micros, microsPerDay) }

// field reads digits that a pattern has matched. A field that was left out is 0.
func field(digits string) int {
	n, _ := strconv.Atoi(digits)
	return n
}

// clockMicros reads the four groups of clockPattern.
func clockMicros(groups []string) (int64, bool) {
	hour := field(groups[0])
	minute := field(groups[1])
	second := field(groups[2])
	micros := int64(hour*3600+minute*60+second)*1_000_000 + int64(field((groups[3] + "000000")[:6]))
	return micros, minute < 60 && second < 60 && micros <= microsPerDay
}

func parseTime(text string) (record.Value, error) {
	if groups := clockText.FindStringSubmatch(text); groups != nil {
		if micros, ok := clockMicros(groups[1:]); ok {
			return record.IntValue(micros), nil
		}
	}
	return nil, unreadable(text, "time", "14:03 or 14:03:05.250")
}

func parseInstant(text string, t record.Type) (record.Value, error) {
	micros, err := instantMicros(text, t)
	if err != nil {
		return nil, err
	}
	if t.Kind == record.Date {
		return record.IntValue(dayOf(micros)), nil
	}
	return record.IntValue(micros), nil
}

func instantMicros(text string, t record.Type) (int64, error) {
	const example = "2026-01-31, 2026-01-31 14:03, 2026-01-31T14:03:05+01:00 or 2026-01-31 14:03 Europe/Paris"
	switch strings.ToLower(text) {
	case "infinity", "+infinity":
		return record.InfiniteTimestamp, nil
	case "-infinity":
		return record.NegativeInfiniteTimestamp, nil
	}
	groups := instantText.FindStringSubmatch(text)
	if groups == nil {
		return 0, unreadable(text, t.String(), example)
	}
	month := time.Month(field(groups[2]))
	day := field(groups[3])
	midnight := time.Date(field(groups[1]), month, day, 0, 0, 0, 0, time.UTC)
	clock, validClock := clockMicros(groups[4:8])
	zone := zoneNamed(groups[8])
	// After a bare date, "-05" is more likely a slip than an offset.
	slip := groups[4] == "" && strings.HasPrefix(groups[8], "-")
	if !validClock || zone == nil || slip || midnight.Month() != month || midnight.Day() != day {
		return 0, unreadable(text, t.String(), example)
	}
	if t.Kind == record.Date { // A date is the one that is written, whatever time and zone follow it.
		zone = time.UTC
		clock = 0
	}
	wall := midnight.Add(time.Duration(clock) * time.Microsecond)
	local := time.Date(wall.Year(), wall.Month(), wall.Day(), wall.Hour(), wall.Minute(), wall.Second(),
		wall.Nanosecond(), zone)
	if !isOnlyReading(local, wall) {
		return 0, problemf("give the offset in place of the zone's name, as in 2026-10-25 02:30+02:00",
			"%s is skipped or repeated when the clocks change", quote(text))
	}
	if !isFiniteDate(dayOf(local.UnixMicro())) {
		return 0, problemf("write 'infinity' or '-infinity'", "%s is not between the years -70000 and 70000", quote(text))
	}
	return local.UnixMicro(), nil
}

// isOnlyReading reports whether local is the one instant at which its zone's clocks show wall.
func isOnlyReading(local, wall time.Time) bool {
	offsetAt := func(t time.Time) time.Duration {
		_, seconds := t.In(local.Location()).Zone()
		return time.Duration(seconds) * time.Second
	}
	for _, near := range []time.Duration{-24 * time.Hour, 24 * time.Hour} {
		offset := offsetAt(local.Add(near))
		if other := wall.Add(-offset); offsetAt(other) == offset && !other.Equal(local) {
			return false
		}
	}
	return local.Add(offsetAt(local)).Equal(wall)
}

// zoneNamed returns nil for a zone that it does not know.
func zoneNamed(name string) *time.Location {
	switch strings.ToUpper(name) {
	case "", "Z", "UTC", "GMT":
		return time.UTC
	}
	if groups := offsetText.FindStringSubmatch(name); groups != nil && field(groups[2]) < 24 {
		seconds := field(groups[2])*3600 + field(groups[3])*60 + field(groups[4])
		if groups[1] == "-" {
			seconds = -seconds
		}
		return time.FixedZone("", seconds)
	}
	// "Local" differs between machines, and abbreviations such as EST between countries.
	if zone, err := time.LoadLocation(name); err == nil && strings.Contains(name, "/") {
		return zone
	}
	return nil
}
