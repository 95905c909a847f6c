package expr

import (
	"time"

	"github.com/varve-cdc/varve/record"
)

// This file has Spark's time zones, and the functions that go between them.

func knownZone(name string) (*time.Location, error) {
	if zone := sparkZone(name); zone != nil {
		return zone, nil
	}
	return nil, unreadable(name, "a time zone", "'Europe/Paris' or '+01:00'")
}

// wallIn returns what a zone's clocks show at an instant.
func wallIn(instant int64, zone *time.Location) int64 { return instant + offsetMicros(instant, zone) }

func movingZone(t record.Type, move func(micros int64, zone *time.Location) int64) builder {
	return func(c *compiler, offset int, arguments []*node) *node {
		operands := []*node{c.implicit(arguments[0], t), c.text(arguments[1])}
		zoneOf := prepared(c, operands[1], knownZone)
		return c.strict(offset, t, operands, func(v []record.Value) (record.Value, error) {
			zone, err := zoneOf(v[1])
			if err != nil {
				return nil, err
			}
			return sparkInstant(move(v[0].Int(), zone), true)
		})
	}
}

// convertTimezone starts from UTC where it has just one zone.
func (c *compiler) convertTimezone(offset int, arguments []*node) *node {
	n := arguments[len(arguments)-1]
	if len(arguments) == 3 {
		n = movingZone(localType(), instantIn)(c, offset, []*node{n, arguments[0]})
	}
	return movingZone(localType(), wallIn)(c, offset, []*node{n, arguments[len(arguments)-2]})
}

func offsetMicros(instant int64, zone *time.Location) int64 {
	_, seconds := time.UnixMicro(instant).In(zone).Zone()
	return int64(seconds) * microsPerSecond
}

// instantIn returns the instant at which a zone's clocks show a time. Where they skip or repeat that time,
// Java takes the offset from before the change.
func instantIn(wall int64, zone *time.Location) int64 {
	before := offsetMicros(wall-microsPerDay, zone)
	after := offsetMicros(wall+microsPerDay, zone)
	if offsetMicros(wall-before, zone) != before && offsetMicros(wall-after, zone) == after {
		return wall - after
	}
	return wall - before
}

// javaZones are the abbreviations that Java takes for zones.
var javaZones = map[string]string{
	"ACT": "Australia/Darwin", "AET": "Australia/Sydney", "AGT": "America/Argentina/Buenos_Aires", "ART": "Africa/Cairo",
	"AST": "America/Anchorage", "BET": "America/Sao_Paulo", "BST": "Asia/Dhaka", "CAT": "Africa/Harare",
	"CNT": "America/St_Johns", "CST": "America/Chicago", "CTT": "Asia/Shanghai", "EAT": "Africa/Addis_Ababa",
	"ECT": "Europe/Paris", "IET": "America/Indiana/Indianapolis", "IST": "Asia/Kolkata", "JST": "Asia/Tokyo", //nolint:misspell
	"MIT": "Pacific/Apia", "NET": "Asia/Yerevan", "NST": "Pacific/Auckland", "PLT": "Asia/Karachi",
	"PNT": "America/Phoenix", "PRT": "America/Puerto_Rico", "PST": "America/Los_Angeles", "SST": "Pacific/Guadalcanal",
	"VST": "Asia/Ho_Chi_Minh", "EST": "-05:00", "MST": "-07:00", "HST": "-10:00", "Z": "UTC", "UT": "UTC",
}

// sparkZone returns nil for a zone that Spark does not know.
func sparkZone(name string) *time.Location {
	if full, ok := javaZones[name]; ok {
		name = full
	}
	if groups := sparkOffsetText.FindStringSubmatch(name); groups != nil {
		minutes := field(groups[3] + groups[6])
		seconds := field(groups[4] + groups[7])
		total := field(groups[2]+groups[5])*3600 + minutes*60 + seconds
		if minutes > 59 || seconds > 59 || total > 18*3600 {
			return nil
		}
		if groups[1] == "-" {
			total = -total
		}
		return time.FixedZone("", total)
	}
	if zone, err := time.LoadLocation(name); err == nil && name != "Local" && name != "" && 'A' <= name[0] && name[0] <= 'Z' {
		return zone
	}
	return nil
}
