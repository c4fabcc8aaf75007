import java.text.ParseException;
import java.util.Date;
import java.util.StringJoiner;
import java.util.TimeZone;
import org.quartz.CronExpression;

/** Prints the times at which Quartz fires each schedule, as a line of JSON: COUNT (FROM ZONE SCHEDULE)... */
public final class QuartzTimes {
    private QuartzTimes() {}

    public static void main(String[] arguments) {
        int count = Integer.parseInt(arguments[0]);
        for (int at = 1; at < arguments.length; at += 3) {
            try {
                CronExpression schedule = new CronExpression(arguments[at + 2]);
                schedule.setTimeZone(TimeZone.getTimeZone(arguments[at + 1]));
                System.out.println(times(schedule, Long.parseLong(arguments[at]), count));
            } catch (ParseException refusal) {
                System.out.println("null");
            }
        }
    }

    /** Seconds since the epoch. Each is found from the one before, as a trigger finds them. */
    private static String times(CronExpression schedule, long from, int count) {
        StringJoiner times = new StringJoiner(",", "[", "]");
        Date time = new Date(from * 1000);
        for (int found = 0; found < count && (time = schedule.getTimeAfter(time)) != null; found++) {
            times.add(Long.toString(time.getTime() / 1000));
        }
        return times.toString();
    }
}
